"""Producers and a group, while nodes and members fail."""

import signal
import time
from pathlib import Path

import pytest
from clients import consumer_of, create, groups, kcat
from confluent_kafka import TopicPartition
from support import until
from workload import Workload, check


def test_nodes_are_killed_and_paused_and_all_restart(own_cluster):
    with own_cluster(durability="disk") as cluster, Workload(cluster, "orders", "cooperative-sticky") as workload:
        workload.await_sharing([workload.join() for _ in range(3)])
        for node in range(3):
            cluster.kill(node)
            workload.await_progress()
            cluster.start(node)
            cluster.await_service()
        for node in cluster.nodes:
            moves = cluster.log().count("Kafka's slots")
            node.send_signal(signal.SIGSTOP)
            until(lambda moves=moves: cluster.log().count("Kafka's slots") > moves)
            node.send_signal(signal.SIGCONT)
            cluster.await_service()
            workload.await_progress()
        cluster.kill(0, 1, 2)
        cluster.start(0, 1, 2)
        workload.await_progress()
        cluster.run("cluster", "restart", "--timeout", "60s")
        workload.await_progress()
        workload.finish()


def test_a_gap_is_no_part_of_a_groups_lag(own_cluster):
    with own_cluster() as cluster:
        kcat(cluster, "-P", "-t", "orders", data=b"record\n" * 100)
        consumer = consumer_of(cluster, "orders")
        consumer.commit(offsets=[TopicPartition("orders", 0, 30)], asynchronous=False)
        consumer.close()
        cluster.run("cluster", "restart", "--timeout", "60s")
        cluster.kill(0, 1, 2)
        cluster.start(0, 1, 2)
        cluster.await_service()
        kcat(cluster, "-P", "-t", "orders", data=b"record\n" * 5)
        assert int(kcat(cluster, "-C", "-t", "orders", "-o-1", "-e", "-f%o")) > 104
        assert groups(cluster)["orders", "orders"]["lag"] == 75


@pytest.mark.parametrize("assignor", ["range", "cooperative-sticky"])
def test_members_join_leave_stall_and_die(cluster, topic, assignor):
    with Workload(cluster, topic, assignor) as workload:
        workload.await_sharing([first := workload.join()])
        leaver, sleeper = workload.join(), workload.join()
        workload.await_sharing([first, leaver, sleeper])
        leaver.terminate()
        workload.await_sharing([first, sleeper])
        sleeper.send_signal(signal.SIGSTOP)
        workload.await_sharing([first])
        sleeper.send_signal(signal.SIGCONT)
        workload.await_sharing([first, sleeper])
        first.kill()
        workload.await_sharing([sleeper])
        workload.finish()


@pytest.mark.parametrize(
    ("values", "later", "fault"),
    [
        (["a 0", "a 1", "a 1"], [], "doubled"),
        (["a 1", "a 0"], [], "wrong offset"),
        (["a 0", "a 1"], [(4, 1, "read", [0, 0, "a 0"])], "skipped"),
        (["a 0", "a 1"], [(4, 2, "assigned", [[0]]), (5, 2, "read", [0, 0, "a 0"])], "gone back"),
        (["a 0", "a 1"], [(4, 2, "assigned", [[0]]), (6, 1, "committed", [5, [(0, 1)]])], "former owner"),
        (["a 0", "a 1"], [], "never read"),
    ],
)
def test_the_checks_can_fail(values, later, fault):
    events = [(1, 1, "assigned", [[0]]), (2, 1, "read", [0, 0, "a 0"]), (3, 1, "committed", [2, [(0, 1)]]), *later]
    with pytest.raises(AssertionError, match=fault):
        check({(0, offset): own for offset, own in enumerate(values)}, [(0, 0, "a 0"), (0, 1, "a 1")], events)


def cpu_seconds(cluster):
    threads = [own for node in cluster.nodes for own in Path(f"/proc/{node.pid}/task").glob("*/schedstat")]
    return sum(int(own.read_text().split()[0]) for own in threads) / 1e9


@pytest.mark.slow
def test_a_thousand_partitions_and_two_hundred_consumers(own_cluster):
    with own_cluster() as cluster:
        create(cluster, "wide", 1000)
        consumers = [consumer_of(cluster, "many", **{"fetch.wait.max.ms": 500}) for _ in range(200)]
        seen = []

        def poll():
            seen.extend(own.value() for consumer in consumers for own in consumer.consume(1000, 0))

        for consumer in consumers:
            consumer.subscribe(["wide"])
        until(lambda: poll() or all(len(consumer.assignment()) == 5 for consumer in consumers))
        lines = [b"%d" % number for number in range(50_000)]
        kcat(cluster, "-P", "-t", "wide", "-K:", data=b"".join(b"%s:%s\n" % (line, line) for line in lines))
        until(lambda: poll() or len(seen) >= len(lines))
        assert sorted(seen) == sorted(lines)
        until(lambda: poll() or groups(cluster)["many", "wide"]["lag"] == 0)

        before = cpu_seconds(cluster)
        time.sleep(10)
        print(f"While all are idle, a node takes {(cpu_seconds(cluster) - before) / 30:.1%} of a CPU")
        for consumer in consumers:
            consumer.close()
