"""Idempotent producers and the members of a group, with all that they were told, and the checks of that."""

import itertools
import json
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from pathlib import Path

from clients import create
from confluent_kafka import Producer
from support import PATIENCE, until

PARTITIONS = 6


class Workload:
    def __init__(self, cluster, topic, assignor):
        self.cluster, self.topic, self.assignor = cluster, topic, assignor
        self.acks, self.errors, self.events, self.members = [], [], [], []
        self.owned, self.committed = defaultdict(set), defaultdict(int)
        self.is_over = threading.Event()
        self.producers = [threading.Thread(target=self.produce, args=[name]) for name in "ab"]

    def __enter__(self):
        create(self.cluster, self.topic, PARTITIONS)
        for producer in self.producers:
            producer.start()
        return self

    def __exit__(self, *_):
        self.is_over.set()
        for member in self.members:
            member.kill()
            member.wait()

    def produce(self, name):
        settings = {"enable.idempotence": True, "linger.ms": 1, "reconnect.backoff.max.ms": 500, "log_level": 0}
        producer = Producer({"bootstrap.servers": self.cluster.kafka, **settings})

        def delivered(error, message):
            told = (message.partition(), message.offset(), message.value().decode())
            (self.errors if error else self.acks).append(error or told)

        for number in itertools.takewhile(lambda _: not self.is_over.is_set(), itertools.count()):
            producer.produce(self.topic, f"{name} {number}", partition=number % PARTITIONS, on_delivery=delivered)
            producer.poll(0)
            # This sets the rate.
            self.is_over.wait(0.001)
        self.errors += ["undelivered"] * producer.flush(PATIENCE)

    def join(self):
        command = [sys.executable, Path(__file__).with_name("member.py"), self.cluster.kafka, self.topic, self.assignor]
        member = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.members.append(member)
        threading.Thread(target=self.listen, args=[member], daemon=True).start()
        return member

    def listen(self, member):
        for time, kind, *facts in map(json.loads, member.stdout):
            self.events.append((time, member.pid, kind, facts))
            if kind == "assigned":
                self.owned[member] |= set(facts[0])
            elif kind == "revoked":
                self.owned[member] -= set(facts[0])
            elif kind == "committed":
                self.committed.update({own: max(offset, self.committed[own]) for own, offset in facts[1]})

    def await_progress(self):
        """Until every partition has committed a record that is yet to be acknowledged."""
        ends = dict.fromkeys(range(PARTITIONS), 0) | {partition: offset + 1 for partition, offset, _ in self.acks}
        until(lambda: self.errors or all(self.committed[partition] > end for partition, end in ends.items()))

    def await_sharing(self, members):
        """Until exactly these share the partitions, and all work."""

        def is_shared():
            shares = [sorted(self.owned[member]) for member in members]
            return all(shares) and sorted(itertools.chain(*shares)) == list(range(PARTITIONS))

        until(is_shared)
        self.await_progress()

    def finish(self):
        self.is_over.set()
        for producer in self.producers:
            producer.join()
        assert self.errors == []
        log = {}
        for line in self.cluster.run("read", f"{self.topic}/*", "--json").splitlines():
            record = json.loads(line)
            log[int(record["stream"].rpartition("/")[2]), record["offset"]] = record["value"]
        until(lambda: sum(self.committed.values()) == len(log))
        for member in self.members:
            member.send_signal(signal.SIGTERM)
        check(log, self.acks, sorted(self.events))


def check(log, acks, events):
    """`log` has each value by partition and offset."""
    assert sorted(log.values()) == sorted(value for *_, value in acks), "a record is doubled or lost"
    # librdkafka tells no offset for a batch whose success it infers from a later one's.
    assert all(log[partition, offset] == value for partition, offset, value in acks if offset >= 0), "a wrong offset"
    numbers = defaultdict(list)
    for (partition, _), value in sorted(log.items()):
        numbers[partition, value.split()[0]].append(int(value.split()[1]))
    assert all(own == sorted(own) for own in numbers.values()), "records are reordered"

    read, positions, committed, owners = set(), {}, defaultdict(int), defaultdict(list)
    for time, member, kind, facts in events:
        if kind == "assigned":
            for partition in facts[0]:
                positions[member, partition] = None, committed[partition]
                owners[partition].append((time, member))
        elif kind == "read":
            partition, offset, value = facts
            wanted, floor = positions[member, partition]
            assert (log[partition, offset], wanted) in [(value, offset), (value, None)], "a reader has skipped"
            assert offset >= floor, "a committed offset has gone back"
            positions[member, partition] = offset + 1, floor
            read.add((partition, offset))
        elif kind == "committed":
            for partition, offset in facts[1]:
                _, owner = max(own for own in owners[partition] if own[0] < facts[0])
                assert owner == member, "a former owner has committed"
                committed[partition] = max(offset, committed[partition])
    assert read == set(log), "a record was never read"
