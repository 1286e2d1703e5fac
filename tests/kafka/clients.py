"""Each client behind the same two calls. A record is its key, its value, its headers and its timestamp.

A consumer is the one member of a group that has its topic's name, and commits what it has read.
"""

import asyncio
import itertools
import json
import subprocess
from pathlib import Path

import aiokafka
import confluent_kafka
from confluent_kafka.admin import AdminClient, NewTopic
from support import PATIENCE, run, until

import kafka


def admin_of(cluster, **settings):
    return AdminClient({"bootstrap.servers": cluster.kafka, **settings})


def results(futures):
    return [future.result(PATIENCE) for future in futures.values()]


def create(cluster, topic, partitions, **config):
    admin = admin_of(cluster)
    results(admin.create_topics([NewTopic(topic, partitions, 3, config=config)]))


def groups(cluster):
    """By name and topic."""
    listed = map(json.loads, cluster.run("group", "list", "--json").splitlines())
    return {(group["name"], group["stream"]): group for group in listed}


def kcat(cluster, *words, data=b"", check=True):
    command = ["kcat", "-b", cluster.kafka, *words]
    done = subprocess.run(command, input=data, capture_output=True, timeout=PATIENCE, check=False)
    assert (done.returncode == 0) == check, done.stderr
    return done.stdout if check else done.stderr.decode()


def consumer_of(cluster, group, **settings):
    usual = {"bootstrap.servers": cluster.kafka, "group.id": group, "auto.offset.reset": "earliest"}
    return confluent_kafka.Consumer({**usual, "fetch.wait.max.ms": 100, **settings})


def take(consumer, count):
    messages = []

    def has_all():
        messages.extend(consumer.consume(count - len(messages), 0.05))
        return len(messages) == count

    until(has_all)
    assert not any(message.error() for message in messages)
    return messages


class Confluent:
    @staticmethod
    def produce(cluster, topic, records, compression="none"):
        settings = {"bootstrap.servers": cluster.kafka, "enable.idempotence": True, "compression.type": compression}
        producer, errors = confluent_kafka.Producer(settings), []
        producer.list_topics(topic, PATIENCE)
        for key, value, headers, timestamp in records:
            producer.produce(
                topic, value, key, headers=headers, timestamp=timestamp, on_delivery=lambda own, _: errors.append(own)
            )
        assert producer.flush(PATIENCE) == 0
        assert errors == [None] * len(records)

    @staticmethod
    def consume(cluster, topic, count):
        consumer = consumer_of(cluster, topic)
        consumer.subscribe([topic])
        messages = take(consumer, count)
        consumer.close()
        return [(own.key(), own.value(), own.headers() or [], own.timestamp()[1]) for own in messages]


class KafkaPython:
    @staticmethod
    def produce(cluster, topic, records, compression):
        producer = kafka.KafkaProducer(bootstrap_servers=cluster.kafka, compression_type=compression, linger_ms=20)
        sent = [producer.send(topic, value, key, headers, timestamp_ms=time) for key, value, headers, time in records]
        assert [future.get(PATIENCE).offset for future in sent] == list(range(len(records)))
        producer.close()

    @staticmethod
    def consume(cluster, topic, count):
        consumer = kafka.KafkaConsumer(
            topic, bootstrap_servers=cluster.kafka, group_id=topic, auto_offset_reset="earliest", fetch_max_wait_ms=100
        )
        messages = list(itertools.islice(consumer, count))
        consumer.close()
        return [(own.key, own.value, own.headers, own.timestamp) for own in messages]


class AioKafka:
    @staticmethod
    def produce(cluster, topic, records, compression):
        async def produce():
            async with aiokafka.AIOKafkaProducer(
                bootstrap_servers=cluster.kafka.split(","), compression_type=compression, enable_idempotence=True
            ) as producer:
                sent = [
                    await producer.send(topic, value, key, timestamp_ms=time, headers=headers)
                    for key, value, headers, time in records
                ]
                return [own.offset for own in await asyncio.gather(*sent)]

        assert asyncio.run(produce()) == list(range(len(records)))

    @staticmethod
    def consume(cluster, topic, count):
        async def consume():
            async with aiokafka.AIOKafkaConsumer(
                topic, bootstrap_servers=cluster.kafka.split(","), group_id=topic, auto_offset_reset="earliest"
            ) as consumer:
                return [await consumer.getone() for _ in range(count)]

        return [(own.key, own.value, list(own.headers), own.timestamp) for own in asyncio.run(consume())]


class KafkaJs:
    SCRIPT = Path(__file__).with_name("kafkajs.js")

    @classmethod
    def produce(cls, cluster, topic, records, compression):
        text = json.dumps(records, default=bytes.hex)
        run("node", cls.SCRIPT, "produce", cluster.kafka, topic, compression, input=text, timeout=PATIENCE)

    @classmethod
    def consume(cls, cluster, topic, count):
        def raw(text):
            return None if text is None else bytes.fromhex(text)

        records = json.loads(run("node", cls.SCRIPT, "consume", cluster.kafka, topic, str(count), timeout=PATIENCE))
        return [
            (raw(key), raw(value), [(name, raw(own)) for name, own in headers], time)
            for key, value, headers, time in records
        ]
