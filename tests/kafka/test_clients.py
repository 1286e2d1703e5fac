"""Real clients, with their own settings."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import confluent_kafka
import pytest
from clients import AioKafka, Confluent, KafkaJs, KafkaPython, create, groups, kcat
from support import PATIENCE, ROOT, examples, run, until

COMPRESSIONS = ["gzip", "snappy", "lz4", "zstd"]
TIME = 1_767_225_600_000
# Most clients send a batch as it is, unless it gets smaller.
RECORDS = [
    (b"ann", b"pizza " * 500, [("by", b"1"), ("by", b"2"), ("trace", b"")], TIME),
    (b"gone", None, [], TIME - 86_400_000),
    (b"", b"", [("größe", bytes(range(256)))], TIME + 1),
    (None, bytes(range(256)) * 40, [], 1),
]


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("client", [Confluent, KafkaPython, AioKafka, KafkaJs])
def test_records_come_back_as_they_were_sent(cluster, topic, client, compression):
    client.produce(cluster, topic, RECORDS, compression)
    assert client.consume(cluster, topic, len(RECORDS)) == RECORDS
    assert (groups(cluster)[topic, topic]["offset"], groups(cluster)[topic, topic]["lag"]) == (len(RECORDS), 0)

    first, null, empty, _ = map(json.loads, cluster.run("read", topic, "--json").splitlines())
    assert (first["key"], first["writer_timestamp"]) == ("ann", "2026-01-01T00:00:00.000000000Z")
    assert [header["value"] for header in first["headers"]] == ["1", "2", ""]
    assert (null["value"], empty["value"], empty["key"]) == (None, "", "")


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_kcat(cluster, topic, compression):
    flags = ["-P", "-t", topic, "-z", compression, "-K:", "-H", "by=1", "-H", "none", "-H", "by=2"]
    kcat(cluster, *flags, data=b"ann:" + b"pizza " * 500 + b"\nempty:\n")
    kcat(cluster, *flags, "-Z", data=b"null:\n")
    printed = kcat(cluster, "-G", topic, "-X", "auto.offset.reset=earliest", "-c3", "-J", topic)
    records = [(own["key"], own["payload"], own["headers"]) for own in map(json.loads, printed.splitlines())]
    headers = ["by", "1", "none", None, "by", "2"]
    assert records == [("ann", "pizza " * 500, headers), ("empty", "", headers), ("null", None, headers)]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_rsyslog(cluster, topic, compression, tmp_path):
    lines = [f"line {number} {'of a log ' * 20}" for number in range(500)]
    (tmp_path / "lines").write_text("\n".join(lines) + "\n")
    (tmp_path / "conf").write_text(f"""
        global(workDirectory="{tmp_path}")
        module(load="imfile")
        module(load="omkafka")
        input(type="imfile" file="{tmp_path}/lines" tag="app")
        template(name="bare" type="string" string="%msg%")
        if $syslogtag == "app" then action(type="omkafka" broker={json.dumps(cluster.kafka.split(","))}
            topic="{topic}" key="app" template="bare" confParam=["compression.codec={compression}"])
    """)
    command = ["rsyslogd", "-n", "-iNONE", "-f", tmp_path / "conf", "-M", os.environ["RSYSLOG_MODULES"]]
    with subprocess.Popen(command) as rsyslog:
        try:
            until(lambda: f'"name":"{topic}"' in cluster.run("stream", "list", "--json"))
            records = Confluent.consume(cluster, topic, len(lines))
        finally:
            rsyslog.terminate()
    assert [(key, value.decode()) for key, value, *_ in records] == [(b"app", line) for line in lines]


def test_quix_streams_keeps_its_state_across_restarts_with_or_without_its_files(cluster, tmp_path):
    create(cluster, "words", 3)
    words, script = [f"word-{number % 7}" for number in range(60)], Path(__file__).with_name("word_count.py")
    for state in ["first", "first", "second"]:
        kcat(cluster, "-P", "-t", "words", "-K:", data="".join(f"{word}:{word}\n" for word in words).encode())
        run(sys.executable, script, cluster.kafka, tmp_path / state, str(len(words)), timeout=2 * PATIENCE)
    counts = [json.loads(line) for line in cluster.run("read", "counts").splitlines()]
    assert len(counts) == 3 * len(words)
    assert {own["word"]: own["count"] for own in counts} == Counter(3 * words)


def test_a_transactional_producer_is_told_why_at_once(cluster):
    producer = confluent_kafka.Producer({"bootstrap.servers": cluster.kafka, "transactional.id": "till"})
    with pytest.raises(confluent_kafka.KafkaException, match="no Kafka transactions") as raised:
        producer.init_transactions(PATIENCE)
    assert raised.value.args[0].fatal()


def test_the_example_in_the_docs(cluster):
    (example,) = examples(ROOT / "docs/kafka.md", "python")
    assert run(sys.executable, "-c", example.replace("127.0.0.1:9092", cluster.kafka), timeout=PATIENCE) == "b'soup'\n"
