"""Every route by curl, beside what the command prints."""

import json
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from urllib.parse import quote

import pytest
from support import PATIENCE, ROOT, until
from web import DESCRIPTION, OPERATIONS, curl, curl_command, url


def values(cluster, name):
    return cluster.run("read", name).splitlines()


@contextmanager
def following(cluster, path, *flags):
    """Gives the answer's lines, once its head has come."""
    command = curl_command(cluster, path, "--no-buffer", "--dump-header", "-", *flags)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            while process.stdout.readline().strip():
                pass
            yield process.stdout
        finally:
            process.kill()


def test_the_description_has_each_route_and_no_other(cluster):
    routes = re.findall(r'\.route\(\s*"([^"]+)"', (ROOT / "http/src/routes/mod.rs").read_text())
    assert {"/", *routes} == {path for _, path in OPERATIONS.values()}
    assert curl(cluster, "/v1/openapi.json").json == DESCRIPTION
    assert curl(cluster, "/v1/nothing").status == 404
    assert curl(cluster, "/v1/streams", "-X", "DELETE").status == 405


def test_the_console_and_the_probes(cluster):
    assert b"<title>Tailrace</title>" in curl(cluster, "/").body
    assert curl(cluster, "/health").body == b"ok\n"
    assert b"tailrace_node_up 1" in curl(cluster, "/metrics").body


@pytest.mark.parametrize(
    ("query", "flags", "data"),
    [
        ("", [], b"\xef\xbb\xbfa\r\n\r\n\xff b\nlast"),
        ("", [], "\ufeffcrème\r\nb\r\n".encode("utf-16le")),
        ("?encoding=windows-1252", ["--encoding", "windows-1252"], b"cr\xe8me\n"),
        ("?key=a%2Bb&header=h%3D1&header=h%3D2", ["--key", "a+b", "--header", "h=1", "--header", "h=2"], b"x\ny\n"),
        ("?key_separator=%09", ["--key-separator", "\t"], b"k\tv\tw\n"),
        ("?json", ["--json"], b'{"key": "k", "value": null}\n \n{"value_base64": "/w=="}\n'),
        ("?atomic=true", ["--atomic"], b"a\nb\n"),
        ("", [], b"".join(b"%d\n" % number for number in range(40_000))),
    ],
    ids=range(8),
)
def test_an_append_and_a_read_are_those_of_the_command(cluster, name, query, flags, data, tmp_path):
    (tmp_path / "input").write_bytes(data)
    cluster.run("append", f"{name}-command", tmp_path / "input", *flags)
    answer = curl(cluster, f"/v1/streams/{name}/records{query}", data=data)
    read = curl(cluster, f"/v1/streams/{quote(name, safe='')}/records", node=1)
    assert (answer.status, answer.json["appended"]) == (200, len(read.lines))
    assert read.body.decode() == cluster.run("read", name, "--json")

    def contents(stream):
        records = map(json.loads, cluster.run("read", stream, "--json").splitlines())
        return [{**record, "position": 0, "stream": "", "timestamp": ""} for record in records]

    assert contents(name) == contents(f"{name}-command")


def test_a_bad_line_or_a_misspelt_parameter_appends_nothing(cluster, name):
    for query, data, status, cause in [
        ("?json", '{"value": "a"}\nb\n', 400, "line 2"),
        ("", "a\n" + "b" * (2**20 + 1), 413, "line 2"),
        ("", b"\x1f\x8b\x08\0", 400, "gzip"),
        ("?if_ofset=0", "a\n", 400, "if_offset"),
        ("?if_offset=", "a\n", 400, "if_offset"),
        ("?key=a&json", "a\n", 400, "only one"),
        ("", "a\n" * (2**24 + 1), 413, "32 MiB"),
    ]:
        answer = curl(cluster, f"/v1/streams/{name}/records{query}", data=data)
        assert (answer.status, cause in answer.json["message"]) == (status, True), answer
    chunked = curl(cluster, f"/v1/streams/{name}/records", "-H", "Transfer-Encoding: chunked", data="a\n" * 2**25)
    assert chunked.status == 413
    assert "--data-binary" in curl(cluster, f"/v1/streams/{name}/records", "-F", "file=a").json["message"]
    assert curl(cluster, f"/v1/streams/{name}/records").json["kind"] == "NoSuchStream"
    assert curl(cluster, "/v1/streams/_tablet-1-0/records?if_offset=1", data="a").status == 400


def test_a_charset_names_the_encoding(cluster, name):
    curl(
        cluster, f"/v1/streams/{name}/records", "-H", "Content-Type: text/plain; charset=windows-1252", data=b"cr\xe8me"
    )
    assert values(cluster, name) == ["crème"]


def test_a_body_that_is_cut_short_appends_nothing(cluster, name):
    with socket.create_connection(cluster.address.split(",")[0].split(":"), PATIENCE) as link:
        link.sendall(
            f"POST /v1/streams/{name}/records HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\na\nb".encode()
        )
        link.shutdown(socket.SHUT_WR)
        assert b" 200 " not in link.recv(4096)
    assert curl(cluster, f"/v1/streams/{name}/records").status == 404


def test_a_conditional_append_can_be_repeated(cluster, name):
    first, again = (curl(cluster, f"/v1/streams/{name}/records?if_offset=0", data="a\nb") for _ in range(2))
    assert (first.json["offset"], again.status, again.json["fate"]) == (0, 412, "NotWritten")
    assert curl(cluster, f"/v1/streams/{name}/records?if_offset=2", data="c").json["offset"] == 2
    assert values(cluster, name) == ["a", "b", "c"]


def test_a_read_takes_a_range_or_a_prefix(cluster, name):
    cluster.run("append", f"{name}/a", input="0\n1\n2\n3\n")
    cluster.run("append", f"{name}/b", input="4\n")
    cluster.run("trim", f"{name}/a", "--before", "1")
    for path, expected in [
        ("a/records", "123"),
        ("a/records?from=2&count=1", "2"),
        ("a/records?last=2", "23"),
        ("a/records?from=9", ""),
        ("*/records", "1234"),
    ]:
        assert "".join(record["value"] for record in curl(cluster, f"/v1/streams/{name}/{path}").lines) == expected
    assert curl(cluster, f"/v1/streams/{name}/a/records?from=0").status == 410


def test_events_follow_the_tail_and_go_on_behind_the_last_id(cluster, name):
    path = f"/v1/streams/{name}/records?follow=true"
    cluster.run("append", name, input="a\nb\n")
    with (
        following(cluster, path, "-H", "Last-Event-ID: 0") as events,
        following(cluster, f"{path}&last=0", "-H", "Accept: application/x-ndjson") as lines,
    ):
        cluster.run("append", name, "--json", input='{"value": "c\\n\\ndata: d"}\n')
        for offset, value in [(1, "b"), (2, "c\n\ndata: d")]:
            assert events.readline() == f"id: {offset}\n"
            assert json.loads(events.readline().removeprefix("data: "))["value"] == value
            assert events.readline() == "\n"
        assert json.loads(lines.readline())["offset"] == 2
        cluster.run("stream", "delete", name)
        assert events.readline() == "event: failed\n"


def test_a_rows_version_is_its_etag(cluster, name):
    cluster.run("table", "create", name, "--key", "id")
    path, row = f"/v1/tables/{name}/rows/{quote('a/b é')}", '{\n  "id": "a/b é",\n  "n": 12345678901234567890\n}'

    def put(*flags):
        return curl(cluster, path, "-X", "PUT", *flags, data=row)

    assert [
        curl(cluster, path).status,
        curl(cluster, path, "-X", "DELETE").status,
        put("-H", "If-Match: *").status,
    ] == [404, 404, 412]
    tag = put("-H", "If-None-Match: *").headers["etag"]
    got = curl(cluster, path)
    assert (got.headers["etag"], got.json) == (tag, json.loads(row))
    assert tag == f'"{json.loads(cluster.run("table", "get", name, "a/b é", "--json"))["version"]}"'
    assert [put("-H", "If-None-Match: *").status, curl(cluster, path, "-H", f"If-None-Match: {tag}").status] == [
        412,
        304,
    ]
    later = put("-H", f'If-Match: "99999", {tag}').headers["etag"]
    assert [
        put("-H", f"If-Match: {tag}").status,
        curl(cluster, path, "-X", "DELETE", "-H", f"If-Match: {tag}").status,
    ] == [412, 412]
    for bad in ['{"id": "other"}', "[]", "{", ""]:
        assert curl(cluster, path, "-X", "PUT", data=bad).status == 400
    assert put("-H", "If-Match: soon").status == 400
    assert curl(cluster, path, "-X", "DELETE", "-H", f"If-Match: {later}").status == 200
    assert curl(cluster, f"/v1/tables/{name}/rows").body == b""
    assert curl(cluster, "/v1/tables/none/rows/a").json["kind"] == "NoSuchTable"


def test_conditional_puts_through_all_nodes_lose_no_increment(cluster, name):
    cluster.run("table", "create", name, "--key", "id")
    cluster.run("table", "put", name, '{"id": 1, "n": 0}')
    path = f"/v1/tables/{name}/rows/1"

    def add(turn):
        def attempt():
            got = curl(cluster, path, node=turn % 3)
            row = json.dumps({"id": 1, "n": got.json["n"] + 1})
            return (
                curl(
                    cluster, path, "-X", "PUT", "-H", f"If-Match: {got.headers['etag']}", data=row, node=turn % 3
                ).status
                == 200
            )

        until(attempt)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(24)))
    assert curl(cluster, path).json["n"] == 24


def test_lookups_and_scans_are_those_of_the_command(cluster):
    for query, flags in [
        ("eq=9", "--eq 9"),
        ("from=3&to=9&json", "--from 3 --to 9 --json"),
        ("above=2&below=9", "--above 2 --below 9"),
        ("reverse=true", "--reverse"),
    ]:
        expected = cluster.run("table", "lookup", "menu", "by-price", *flags.split())
        assert curl(cluster, f"/v1/tables/menu/indexes/by-price?{query}").body.decode() == expected != ""
    first = curl(cluster, "/v1/tables/menu/indexes/by-price?count=2")
    rest = curl(cluster, f"/v1/tables/menu/indexes/by-price?count=2&after={first.headers['tailrace-after']}")
    assert [row["dish"] for row in first.lines + rest.lines] == ["tea", "soup", "pizza"]
    assert "tailrace-after" not in rest.headers
    assert sorted(curl(cluster, "/v1/tables/menu/rows").body.decode().splitlines()) == sorted(
        cluster.run("table", "scan", "menu").splitlines()
    )
    for path, status in [
        ("by-price?eq=cheap", 400),
        ("by-price?eq=1&to=2", 400),
        ("by-price?after=x", 400),
        ("other", 404),
    ]:
        assert curl(cluster, f"/v1/tables/menu/indexes/{path}").status == status


def test_a_transaction_is_all_or_nothing(cluster, name):
    cluster.run("table", "create", name, "--key", "id")
    steps = "\n".join(
        map(json.dumps, [{"put": name, "row": {"id": "a"}, "if_version": 0}, {"append": name, "value": "made"}])
    )
    first, again = (curl(cluster, "/v1/transactions", data=steps) for _ in range(2))
    assert (first.json, again.status, '"a"' in again.json["message"]) == ({"committed": 2}, 412, True)
    assert curl(cluster, "/v1/transactions", data=steps + "\nnonsense").status == 400
    assert values(cluster, name) == ["made"]


def test_the_listings_tell_what_the_cluster_has(cluster):
    def named(path, name, **more):
        return next(own for own in curl(cluster, path).json if own["name"] == name and more.items() <= own.items())

    shown = curl(cluster, "/v1/cluster").json
    assert [node["state"] for node in shown["nodes"]] == ["up"] * 3
    assert max(counters["appended_records"] for counters in shown["counters"]) >= 11
    assert named("/v1/streams", "orders")["next_offset"] == 11
    cursor, group = (named("/v1/consumers", "kitchen", kind=kind) for kind in ["cursor", "group"])
    assert (cursor["lag_records"], group["lag_records"]) == (9, 5)
    assert cursor["lag_seconds"] > group["lag_seconds"] > 0
    assert named("/v1/tables", "menu")["indexes"][0]["fields"] == [{"path": "price", "type": "float"}]
    assert named("/v1/flows", "counts")["state"] == "running"
    flow = curl(cluster, "/v1/flows/counts").json
    assert [operator["inputs"] for operator in flow["operators"]] == [[], ["orders"], ["priced"], ["totals"]]
    assert curl(cluster, "/v1/flows/none").status == 404


@pytest.mark.parametrize(
    "header",
    [
        "Origin: http://other.test",
        "Origin: null",
        "Origin: http://127.0.0.1:1",
        "Host: other.test",
        "Host: localhost.other.test",
        "Sec-Fetch-Site: cross-site",
    ],
)
def test_another_sites_page_is_refused_but_for_the_probes(cluster, name, header):
    for method, path in OPERATIONS.values():
        is_open = path in ["/health", "/metrics"] or (path == "/" and header.startswith("Sec-"))
        answer = curl(cluster, path.format(name=name, key="a", index="i"), "-X", method, "-H", header)
        assert answer.status == (200 if is_open else 403), path
        assert "access-control-allow-origin" not in answer.headers
    assert curl(cluster, "/v1/streams", "-H", f"Origin: {url(cluster)}").status == 200


def test_connections_and_open_reads_are_bounded_and_health_is_still_answered(own_cluster):
    own_cluster.run("append", "s", input="a\n")

    def status(stack, path):
        link = stack.enter_context(socket.create_connection(own_cluster.address.split(",")[0].split(":"), PATIENCE))
        link.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        return int(link.recv(4096).split()[1])

    with ExitStack() as stack:
        assert [status(stack, "/v1/streams/s/records?follow") for _ in range(129)] == [200] * 128 + [429]
        assert [status(stack, "/v1/flows") for _ in range(512 - 128)] == [200] * (512 - 129) + [503]
        assert curl(own_cluster, "/health").status == 200
        own_cluster.run("append", "s", input="b\n")
    until(lambda: curl(own_cluster, "/v1/streams/s/records").status == 200)


def test_appends_go_on_through_the_loss_of_the_leader(own_cluster):
    leader = curl(own_cluster, "/v1/cluster").json["leader"] - 1
    other = (leader + 1) % 3
    for number in range(6):
        assert curl(own_cluster, "/v1/streams/s/records", data=str(number), node=other).status == 200
        if number == 2:
            own_cluster.kill(leader)
    assert values(own_cluster, "s") == list("012345")
