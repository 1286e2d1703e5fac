"""member.py BOOTSTRAP TOPIC ASSIGNOR: a member of the group TOPIC, which commits often and prints what it does.

Each line is a JSON list: the monotonic time, the kind of event, and its facts.
"""

import json
import signal
import sys
import time

from confluent_kafka import Consumer, KafkaException, TopicPartition

bootstrap, topic, assignor = sys.argv[1:]
consumer = Consumer(
    {
        "bootstrap.servers": bootstrap,
        "group.id": topic,
        "partition.assignment.strategy": assignor,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "session.timeout.ms": 3000,
        "heartbeat.interval.ms": 200,
        "reconnect.backoff.max.ms": 500,
        "log_level": 0,
    }
)
stops, uncommitted = [], {}
signal.signal(signal.SIGTERM, lambda *_: stops.append(True))


def tell(kind, *facts):
    print(json.dumps([time.monotonic(), kind, *facts]), flush=True)


def assigned(_, partitions):
    tell("assigned", [own.partition for own in partitions])


def revoked(_, partitions):
    tell("revoked", [own.partition for own in partitions])
    for own in partitions:
        uncommitted.pop(own.partition, None)


consumer.subscribe([topic], on_assign=assigned, on_revoke=revoked)
while not stops:
    message = consumer.poll(0.05)
    if message is not None and not message.error():
        tell("read", message.partition(), message.offset(), message.value().decode())
        uncommitted[message.partition()] = message.offset() + 1
        if message.offset() % 20:
            continue
    sent = time.monotonic()
    if uncommitted:
        try:
            offsets = [TopicPartition(topic, *own) for own in uncommitted.items()]
            done = [own for own in consumer.commit(offsets=offsets, asynchronous=False) if not own.error]
            tell("committed", sent, [(own.partition, own.offset) for own in done])
            uncommitted.clear()
        except KafkaException:
            pass
consumer.close()
