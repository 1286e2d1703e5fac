"""Administering topics and groups, and what the rest of Tailrace sees of them."""

import json
import socket
import subprocess
import urllib.request

import pytest
from clients import Confluent, KafkaPython, admin_of, consumer_of, create, groups, kcat, results, take
from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions, NewTopic
from support import BINARY, PATIENCE, until

LINES = "".join(f'{{"number": {number}, "text": "größe {number % 7}"}}\n' for number in range(3000))


def error_of(futures):
    with pytest.raises(KafkaException) as raised:
        results(futures)
    return raised.value.args[0].code()


def streams(cluster, topic):
    listed = map(json.loads, cluster.run("stream", "list", "--json").splitlines())
    return {own["name"]: own for own in listed if own["name"].partition("/")[0] == topic}


def test_lines_go_in_by_append_and_out_by_kcat(cluster, topic):
    cluster.run("append", topic, input=LINES)
    assert kcat(cluster, "-C", "-t", topic, "-e").decode() == LINES


def test_lines_go_in_by_kcat_through_a_flow_and_out_by_kafka_python(cluster, topic, tmp_path):
    create(cluster, topic, 4)
    kcat(cluster, "-P", "-t", topic, "-X", "sticky.partitioning.linger.ms=0", data=LINES.encode())
    (tmp_path / "flow.toml").write_text(f"""
        name = "{topic}"
        operators.in = {{ kind = "source", stream = "{topic}/*" }}
        operators.out = {{ kind = "sink", input = "in", stream = "{topic}.out" }}
    """)
    cluster.run("flow", "start", tmp_path / "flow.toml")
    values = [value.decode() for _, value, *_ in KafkaPython.consume(cluster, f"{topic}.out", 3000)]
    assert values == cluster.run("read", f"{topic}/*").splitlines()
    assert sorted(values) == sorted(LINES.splitlines())
    admin = admin_of(cluster)
    assert error_of(admin.delete_topics([topic])) == KafkaError.POLICY_VIOLATION
    cluster.run("flow", "delete", topic)


def test_a_topic_is_made_grown_trimmed_and_deleted(cluster, topic):
    admin = admin_of(cluster)
    create(cluster, topic, 1, **{"retention.ms": "86400000"})
    assert error_of(admin.create_topics([NewTopic(topic, 2)])) == KafkaError.TOPIC_ALREADY_EXISTS
    assert error_of(admin.create_topics([NewTopic("_own", 1)])) == KafkaError.TOPIC_EXCEPTION
    assert error_of(admin.create_topics([NewTopic("wide", 10_001)])) == KafkaError.INVALID_PARTITIONS
    kcat(cluster, "-P", "-t", topic, data=b"a\nb\n")

    results(admin.create_partitions([NewPartitions(topic, 3)]))
    assert error_of(admin.create_partitions([NewPartitions(topic, 2)])) == KafkaError.INVALID_PARTITIONS
    kcat(cluster, "-P", "-t", topic, "-p2", data=b"c\n")
    assert cluster.run("read", f"{topic}/*") == "a\nb\nc\n"
    assert [own["max_age_seconds"] for own in streams(cluster, topic).values()] == [86_400] * 3

    (trimmed,) = results(admin.delete_records([TopicPartition(topic, 0, 1)]))
    assert (trimmed.low_watermark, sorted(kcat(cluster, "-C", "-t", topic, "-e").split())) == (1, [b"b", b"c"])
    results(admin.delete_topics([topic]))
    assert (streams(cluster, topic), topic in admin.list_topics(timeout=PATIENCE).topics) == ({}, False)
    assert error_of(admin.delete_topics([topic])) == KafkaError.UNKNOWN_TOPIC_OR_PART


def test_a_flow_reads_a_topic_of_one_partition_that_is_made_after_it_and_grows(cluster, topic, tmp_path):
    (tmp_path / "flow.toml").write_text(f"""
        name = "{topic}"
        operators.in = {{ kind = "source", stream = "{topic}/*" }}
        operators.out = {{ kind = "sink", input = "in", stream = "{topic}.out" }}
    """)
    cluster.run("flow", "start", tmp_path / "flow.toml")
    kcat(cluster, "-P", "-t", topic, data=b"1\n")
    admin = admin_of(cluster)
    results(admin.create_partitions([NewPartitions(topic, 2)]))
    kcat(cluster, "-P", "-t", topic, "-p1", data=b"2\n")
    cluster.run("flow", "drain", topic)
    assert cluster.run("read", f"{topic}.out") == cluster.run("read", f"{topic}/*") == "1\n2\n"
    cluster.run("flow", "delete", topic)


def test_a_new_topic_takes_no_records_from_a_stream_with_a_partitions_name(cluster, topic):
    cluster.run("append", f"{topic}/1", input="old\n")
    admin = admin_of(cluster)
    for count in [1, 3]:
        assert error_of(admin.create_topics([NewTopic(topic, count)])) == KafkaError.POLICY_VIOLATION
    kcat(cluster, "-P", "-t", topic, data=b"new\n")
    assert kcat(cluster, "-C", "-t", topic, "-e") == b"new\n"
    assert error_of(admin.create_partitions([NewPartitions(topic, 2)])) == KafkaError.POLICY_VIOLATION


def test_many_small_topics_can_be_listed(own_cluster):
    with own_cluster() as cluster:
        admin, names = admin_of(cluster), [f"{number:x}" for number in range(256)]
        results(admin.create_topics([NewTopic(name, 1) for name in names]))
        assert sorted(admin.list_topics(timeout=PATIENCE).topics) == sorted(names)


def test_a_restart_is_refused_if_the_new_port_is_taken(own_cluster):
    with own_cluster() as cluster, socket.create_server(("127.0.0.1", 0)) as taken:
        old, new = cluster.kafka.split(",")[0], f"127.0.0.1:{taken.getsockname()[1]}"
        cluster.config.write_text(cluster.config.read_text().replace(old, new))
        command = [BINARY, "cluster", "restart", *cluster.flags]
        assert "port is in use" in subprocess.run(command, capture_output=True, text=True, check=False).stderr
        assert [node.poll() for node in cluster.nodes] == [None] * 3


def test_settings_are_kept_and_retention_is_the_streams(cluster, topic):
    admin = admin_of(cluster)

    def settings():
        (all_of_them,) = results(admin.describe_configs([ConfigResource("topic", topic)]))
        return {name: own.value for name, own in all_of_them.items() if not own.is_default}

    def alter(name, value):
        change = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        return admin.incremental_alter_configs([ConfigResource("topic", topic, incremental_configs=[change])])

    given = {"cleanup.policy": "compact", "retention.ms": "60000"}
    create(cluster, topic, 2, **given)
    assert (settings(), streams(cluster, topic)[f"{topic}/1"]["max_age_seconds"]) == (given, None)
    results(alter("cleanup.policy", "delete"))
    assert streams(cluster, topic)[f"{topic}/1"]["max_age_seconds"] == 60
    cluster.run("stream", "set", f"{topic}/0", "--max-age", "2min")
    assert settings() == {"cleanup.policy": "delete", "retention.ms": "120000"}
    for name, value in [("retention.msec", "1"), ("retention.ms", "1h"), ("message.timestamp.type", "LogAppendTime")]:
        assert error_of(alter(name, value)) == KafkaError.INVALID_CONFIG


def test_a_group_is_listed_with_its_lag_described_and_deleted(cluster, topic):
    admin, consumer = admin_of(cluster), consumer_of(cluster, topic, **{"enable.auto.commit": False})
    cluster.run("append", topic, input=LINES)
    consumer.subscribe([topic])
    consumer.commit(take(consumer, 1000)[-1], asynchronous=False)
    assert {"kind": "kafka", "lag": 2000, "workers": 1}.items() <= groups(cluster)[topic, topic].items()
    pages = [urllib.request.urlopen(f"http://{own}/metrics").read().decode() for own in cluster.address.split(",")]
    labels = f'{{topic="{topic}",group="{topic}"}}'
    assert f"tailrace_kafka_group_lag_records{labels} 2000" in "".join(pages)
    assert f"tailrace_kafka_group_members{labels} 1" in "".join(pages)

    (described,) = results(admin.describe_consumer_groups([topic]))
    assert [own.assignment.topic_partitions for own in described.members] == [[TopicPartition(topic, 0)]]
    assert topic in [own.group_id for own in admin.list_consumer_groups().result().valid]
    assert error_of(admin.delete_consumer_groups([topic])) == KafkaError.NON_EMPTY_GROUP
    consumer.close()
    results(admin.delete_consumer_groups([topic]))
    assert (topic, topic) not in groups(cluster)


def test_a_backup_carries_topics_their_settings_and_committed_offsets(own_cluster, tmp_path):
    with own_cluster() as old:
        create(old, "orders", 3, **{"cleanup.policy": "compact"})
        Confluent.produce(old, "orders", [(b"%d" % number, b"old", [], 1) for number in range(30)])
        Confluent.consume(old, "orders", 30)
        kcat(old, "-P", "-t", "orders", data=b"unread\n")
        old.run("backup", tmp_path / "backup")
    with own_cluster() as new:
        new.run("restore", tmp_path / "backup")
        admin = admin_of(new)
        (settings,) = results(admin.describe_configs([ConfigResource("topic", "orders")]))
        assert settings["cleanup.policy"].value == "compact"
        assert len(admin.list_topics(timeout=PATIENCE).topics["orders"].partitions) == 3
        assert [value for _, value, *_ in Confluent.consume(new, "orders", 1)] == [b"unread"]
        Confluent.produce(new, "orders", [(b"1", b"new", [], 1)])
        until(lambda: groups(new)["orders", "orders"]["lag"] == 1)


def test_a_node_does_not_listen_beyond_loopback_unguarded(own_cluster):
    config = own_cluster().config
    config.write_text(config.read_text().replace('kafka = "127.0.0.1', 'kafka = "0.0.0.0', 1))
    command = [BINARY, "node", "--config", config, "--id", "1"]
    assert "unguarded" in subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False).stderr
