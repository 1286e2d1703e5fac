"""SASL PLAIN over TLS, with tokens."""

import socket
import ssl
import struct

import pytest
from clients import admin_of, consumer_of, kcat, results, take
from confluent_kafka import KafkaError, KafkaException
from support import PATIENCE

import kafka


def settings(cluster, token):
    fixed = {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN", "sasl.username": "anyone"}
    return {**fixed, "sasl.password": token, "ssl.ca.location": str(cluster.ca)}


def flags(cluster, token):
    return [f"-X{name}={value}" for name, value in settings(cluster, token).items()]


def token_of(cluster, rights):
    return cluster.run("token", "create", rights, "--rights", rights).strip()


def connect(cluster):
    host, port = cluster.kafka.split(",")[0].split(":")
    plain = socket.create_connection((host, int(port)), PATIENCE)
    return ssl.create_default_context(cafile=cluster.ca).wrap_socket(plain, server_hostname=host)


def call(link, api, version, body):
    """The answer's body, or None if the connection is closed."""
    request = struct.pack(">hhih", api, version, 0, -1) + body
    link.sendall(struct.pack(">i", len(request)) + request)
    return link.recv(1 << 16)[8:] or None


def log_in(link, token):
    message = b"\0anyone\0" + token.encode()
    call(link, 17, 1, b"\0\5PLAIN")
    return struct.unpack_from(">h", call(link, 36, 0, struct.pack(">i", len(message)) + message))[0]


def test_each_token_has_its_rights_and_no_more(own_cluster):
    with own_cluster(is_guarded=True) as cluster:
        reader, writer = token_of(cluster, "read"), token_of(cluster, "write")
        kcat(cluster, *flags(cluster, writer), "-P", "-t", "orders", data=b"pizza\n")
        assert kcat(cluster, *flags(cluster, reader), "-C", "-t", "orders", "-e") == b"pizza\n"
        refusal = kcat(cluster, *flags(cluster, reader), "-P", "-t", "orders", data=b"no\n", check=False)
        assert "Topic authorization failed" in refusal
        assert b"Unknown topic" in kcat(cluster, *flags(cluster, reader), "-L", "-t", "other")

        member = consumer_of(cluster, "kitchen", **settings(cluster, reader))
        member.subscribe(["orders"])
        assert member.poll(PATIENCE).error().code() == KafkaError.GROUP_AUTHORIZATION_FAILED
        member = consumer_of(cluster, "kitchen", **settings(cluster, writer))
        member.subscribe(["orders"])
        assert take(member, 1)[0].value() == b"pizza"
        member.close()

        producer = kafka.KafkaProducer(
            bootstrap_servers=cluster.kafka,
            security_protocol="SASL_SSL",
            ssl_cafile=cluster.ca,
            sasl_mechanism="PLAIN",
            sasl_plain_username="anyone",
            sasl_plain_password=writer,
        )
        assert producer.send("orders", b"soup" * 100_000).get(PATIENCE).offset == 1
        producer.close()

        admin = admin_of(cluster, **settings(cluster, writer))
        with pytest.raises(KafkaException, match="TOPIC_AUTHORIZATION_FAILED"):
            results(admin.delete_topics(["orders"]))
        admin = admin_of(cluster, **settings(cluster, cluster.token))
        results(admin.delete_topics(["orders"]))


def test_nothing_is_served_without_a_valid_token(own_cluster):
    metadata = (3, 1, struct.pack(">i", -1))
    with own_cluster(is_guarded=True) as cluster:
        token = token_of(cluster, "read")
        assert "Failed to acquire metadata" in kcat(cluster, "-L", "-m1", check=False)
        with connect(cluster) as link:
            assert call(link, *metadata) is None
        with connect(cluster) as link:
            link.sendall(struct.pack(">i", 20_000))
            assert link.recv(1) == b""
        with connect(cluster) as link:
            assert log_in(link, token[:-4] + "AAAA") == KafkaError.SASL_AUTHENTICATION_FAILED
            assert link.recv(1) == b""
        with connect(cluster) as link:
            assert (log_in(link, token), call(link, *metadata) is None) == (0, False)
            cluster.run("token", "revoke", "read")
            assert link.recv(1) == b""
