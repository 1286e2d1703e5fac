"""Every route with another team's token, without one, and past a quota."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack

from support import PATIENCE, examples, until
from web import OPERATIONS, curl, curl_command

STEPS = '{"put": "us/menu", "row": {"dish": "x"}}\n{"append": "them/WORD", "value": "x"}'
BODIES = {"append": "x", "putRow": '{"dish": "tea"}', "transact": STEPS}
REFUSED = {"read", "append", "scan", "getRow", "putRow", "deleteRow", "lookup", "transact", "flow"}
FILTERED = {"metrics", "cluster", "listStreams", "listConsumers", "listTables", "listFlows"}
PUBLIC = {"console", "health", "description"}


def attempt(cluster, operation, word, token, node=0):
    method, path = OPERATIONS[operation]
    data = BODIES[operation].replace("WORD", word) if operation in BODIES else None
    path = path.format(name=f"them/{word}", key="tea", index="by-price")
    return curl(cluster, path, "-X", method, data=data, token=token, node=node)


def test_no_route_shows_or_changes_what_is_another_teams(guarded):
    assert set(OPERATIONS) == REFUSED | FILTERED | PUBLIC, "each route needs a row"

    def theirs():
        return [attempt(guarded, operation, "secret", guarded.them).body for operation in ["read", "lookup"]]

    before = theirs()
    for node in range(3):
        for operation in REFUSED:
            there, absent = (attempt(guarded, operation, word, guarded.us, node) for word in ["secret", "absent"])
            assert there.status in (403, 404), operation
            assert (there.status, there.body.replace(b"secret", b"absent")) == (absent.status, absent.body)
        for operation in FILTERED:
            own, all_of_it = (attempt(guarded, operation, "", token, node) for token in [guarded.us, guarded.token])
            assert (own.status, b"secret" in own.body, b"secret" in all_of_it.body) == (200, False, True), operation
    assert theirs() == before
    for prefix, streams in [("*", {"us/orders"}), ("them/*", set())]:
        records = curl(guarded, f"/v1/streams/{prefix}/records", token=guarded.us).lines
        assert {record["stream"] for record in records} - {"us/orders-totals", "us/counts.errors"} == streams
    assert curl(guarded, "/v1/tables/us/menu/rows/x", token=guarded.us).status == 404
    pages = b"".join(curl(guarded, "/metrics", token=guarded.us, node=node).body for node in range(3))
    assert b'tailrace_table_rows{table="us/menu"} 3' in pages
    assert b"tailrace_contents_complete 1" in pages


def test_a_request_needs_tls_a_token_and_the_rights(guarded):
    reader = guarded.run("token", "create", "reader", "--rights", "read").strip()
    for operation in set(OPERATIONS) - PUBLIC:
        for token in [None, "nonsense", reader[:-4] + "AAAA"]:
            answer = attempt(guarded, operation, "secret", token)
            assert (answer.status, answer.headers["www-authenticate"]) == (401, "Bearer")
        expected = 200 if OPERATIONS[operation][0] == "GET" else 403
        assert attempt(guarded, operation, "secret", reader).status == expected, operation
    plain = [str(word).replace("https://", "http://") for word in curl_command(guarded, "/v1/streams", token=reader)]
    assert b"only TLS" in subprocess.run(plain, capture_output=True, check=True).stdout

    command = curl_command(guarded, "/v1/streams/us/orders/records?follow", "--no-buffer", token=reader)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        assert follower.stdout.readline() == "id: 0\n"
        guarded.run("token", "revoke", "reader")
        guarded.run("append", "us/orders", input="later\n")
        rest = follower.stdout.read()
    assert ("event: failed" in rest, "later" in rest) == (True, False)
    assert attempt(guarded, "listStreams", "", reader).status == 401


def test_quotas_hold_and_show_in_the_metrics(guarded):
    limits = ["--prefix", "small/", "--rate", "100kB", "--storage", "150kB"]
    token = guarded.run("token", "create", "small", "--rights", "write", *limits).strip()
    began = time.monotonic()
    assert curl(guarded, "/v1/streams/small/s/records", data="x" * 160_000, token=token).status == 200
    assert time.monotonic() - began > 1.5
    refusal = curl(guarded, "/v1/streams/small/s/records", data="x", token=token)
    assert (refusal.status, refusal.json["appended"], "storage" in refusal.json["message"]) == (413, 0, True)

    def samples():
        lines = curl(guarded, "/metrics", token=token).body.decode().splitlines()
        return {line.split("{")[0]: float(line.split()[1]) for line in lines if '{token="small"}' in line}

    until(lambda: samples()["tailrace_token_storage_full"] == 1)
    (quota,) = curl(guarded, "/v1/cluster", token=token).json["quotas"]
    assert (quota["full"], quota["used_bytes"] > 160_000) == (True, True)
    assert json.loads(guarded.run("token", "list", "--json").splitlines()[-1])["used_bytes"] == quota["used_bytes"]
    assert samples()["tailrace_token_storage_limit_bytes"] == 150_000
    assert samples()["tailrace_token_sent_bytes_total"] > 160_000
    assert samples()["tailrace_token_slowed_seconds_total"] > 1
    clients = map(json.loads, guarded.run("client", "list", "--json").splitlines())
    assert any((own["token"], own["transport"], own["sent_bytes"]) == ("small", "http", 160_001) for own in clients)


def test_the_examples_of_the_manual_run(guarded):
    variables = f"TAILRACE_CLUSTER={guarded.address} TAILRACE_CA={guarded.ca} TAILRACE_TOKEN={guarded.token}"
    script = "\n".join(examples("docs/teams.md", "sh")).replace("tailrace ", f"{guarded.nodes[0].args[0]} ")
    done = subprocess.run(
        ["bash", "-ec", f"export {variables}\n{script}"],
        capture_output=True,
        text=True,
        check=False,
        cwd=guarded.directory,
    )
    assert done.returncode == 0, done.stderr
    assert ("shop/orders" in done.stdout, "us/orders" in done.stdout) == (True, False)


def test_a_body_that_is_partly_appended_is_not_said_to_be_unwritten(guarded):
    token = guarded.run(
        "token", "create", "part", "--rights", "write", "--prefix", "part/", "--storage", "100kB"
    ).strip()
    answer = curl(guarded, "/v1/streams/part/s/records", data=("x" * 1000 + "\n") * 600, token=token).json
    assert (answer["fate"], answer["fate_of_rest"]) == ("Unknown", "NotWritten")
    assert 0 < answer["appended"] == int(guarded.run("check-tail", "part/s"))


def test_strangers_that_stay_connected_keep_nobody_out(guarded):
    with ExitStack() as stack:
        for _ in range(700):
            link = stack.enter_context(socket.create_connection(guarded.address.split(",")[0].split(":"), PATIENCE))
            link.sendall(b"GET /health HTTP/1.1\r\n\r\n")
            assert b" 200 " in link.recv(4096)
        assert curl(guarded, "/v1/streams", token=guarded.us).status == 200
