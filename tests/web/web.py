"""Requests by curl, and a cluster with something of everything in it."""

import json
import subprocess
import tempfile
from dataclasses import dataclass

from support import PATIENCE, ROOT

DESCRIPTION = json.loads((ROOT / "http/openapi.json").read_text())
OPERATIONS = {
    operation["operationId"]: (method.upper(), path)
    for path, methods in DESCRIPTION["paths"].items()
    for method, operation in methods.items()
    if method != "parameters"
}

FLOW = """name = {name}
[operators.orders]
kind = "source"
stream = {source}
[operators.priced]
kind = "map"
input = "orders"
to = "{{'dish': record.dish, 'total': record.count * 2}}"
[operators.totals]
kind = "aggregate"
input = "priced"
key = "record.dish"
window = "1s"
values = {{ total = "sum(record.total)" }}
[operators.out]
kind = "sink"
input = "totals"
stream = {sink}
"""


@dataclass
class Answer:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def lines(self):
        return [json.loads(line) for line in self.body.splitlines()]


def url(cluster, node=0):
    return f"{'https' if hasattr(cluster, 'ca') else 'http'}://{cluster.address.split(',')[node]}"


def curl_command(cluster, path, *flags, token=None, node=0):
    command = ["curl", "--silent", "--show-error", "--noproxy", "*", "--globoff", "--max-time", str(PATIENCE), *flags]
    command += ["--cacert", cluster.ca] if hasattr(cluster, "ca") else []
    command += ["-H", f"Authorization: Bearer {token}"] if token else []
    return [*command, url(cluster, node) + path]


def curl(cluster, path, *flags, data=None, **options):
    flags = [*flags, "--write-out", "%{stderr}%{http_code} %{header_json}"]
    flags += [] if data is None else ["--data-binary", "@-"]
    data = data.encode() if isinstance(data, str) else data
    done = subprocess.run(curl_command(cluster, path, *flags, **options), input=data, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    status, headers = done.stderr.split(b" ", 1)
    return Answer(int(status), {name: values[0] for name, values in json.loads(headers).items()}, done.stdout)


def fill(cluster, stream="orders", table="menu", flow="counts", word="kitchen", dish="soup"):
    """Makes a stream with a cursor and a group, a table with an index, and a flow that has met one bad record."""
    orders = "".join(json.dumps({"dish": dish, "count": count}) + "\n" for count in range(5))
    cluster.run("append", stream, "--key", word, input=orders + "no JSON\n")
    cluster.run("consume", stream, "--group", word, "--exec", "true")
    cluster.run("append", stream, "--key", word, input=orders)
    cluster.run("read", stream, "--cursor", word, "--count", "2")
    cluster.run("table", "create", table, "--key", "dish")
    cluster.run("index", "create", table, "by-price", "--field", "price", "--type", "float")
    for name, price in [(dish, 4.5), ("pizza", 9), ("tea", 2)]:
        cluster.run("table", "put", table, json.dumps({"dish": name, "price": price}))
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        file.write(FLOW.format(name=json.dumps(flow), source=json.dumps(stream), sink=json.dumps(f"{stream}-totals")))
        file.flush()
        cluster.run("flow", "start", file.name)
    cluster.run("flow", "drain", flow)
