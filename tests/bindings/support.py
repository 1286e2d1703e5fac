"""What the tests share."""

import os
import re
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILT = Path(os.environ.get("TAILRACE_BUILT") or Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug")
BINARY = BUILT / "tailrace"
PATIENCE = 60


def run(*words, **options):
    """The output of a command that has to succeed."""
    done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def are_free(ports):
    try:
        for port in ports:
            socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


class Cluster:
    """Three nodes on loopback."""

    def __init__(self, directory, is_guarded=False, has_kafka=False, durability="memory"):
        self.directory = Path(directory)
        # They lie below those that the kernel gives out.
        ports = next(ports for first in range(17_000, 18_000, 6) if are_free(ports := range(first, first + 6)))
        self.address = ",".join(f"127.0.0.1:{port}" for port in ports[:3])
        self.kafka = ",".join(f"127.0.0.1:{port}" for port in ports[3:]) if has_kafka else ""
        self.config = self.directory / "cluster.toml"
        lines = [f'cluster_id = "{os.urandom(8).hex()}"', f'durability = "{durability}"', "quick_suspicion = false"]
        lines += ['credentials = "certs"'] if is_guarded else []
        for number, port in enumerate(ports[:3], 1):
            lines += ["[[node]]", f"id = {number}", f'address = "127.0.0.1:{port}"', f'dir = "node-{number}"']
            lines += [f'kafka = "127.0.0.1:{port + 3}"'] if has_kafka else []
        self.config.write_text("\n".join(lines))
        self.flags = ["--cluster", self.address]
        if is_guarded:
            run(BINARY, "certs", "--config", self.config)
            self.ca = self.directory / "certs/ca.pem"
            self.flags += ["--ca", self.ca]

    def __enter__(self):
        self.nodes = [None] * 3
        self.start(0, 1, 2)
        try:
            self.await_service()
        except BaseException:
            self.__exit__()
            raise
        return self

    def start(self, *indexes):
        with open(self.directory / "log", "a") as log:
            for index in indexes:
                command = [BINARY, "node", "--config", self.config, "--id", str(index + 1)]
                self.nodes[index] = subprocess.Popen(command, stderr=log)

    def kill(self, *indexes):
        for index in indexes:
            self.nodes[index].kill()
        for index in indexes:
            self.nodes[index].wait()

    def log(self):
        return (self.directory / "log").read_text()

    def await_service(self):
        def succeeds(*words):
            return subprocess.run([BINARY, *words, *self.flags], capture_output=True, text=True, check=False)

        if "--ca" in self.flags:
            create = ["token", "create", "root", "--rights", "admin", "--node-key", self.directory / "certs/node-1.pem"]
            self.token = until(lambda: succeeds(*create).stdout.strip())
            (self.directory / "token").write_text(self.token)
            self.flags += ["--token-file", self.directory / "token"]
        until(lambda: succeeds("check-tail").returncode == 0)

        def has_settled():
            status = succeeds("status").stdout
            return status.count("Kafka at") == 3 and not re.search("catching up|down|joining|starting", status)

        until(lambda: not self.kafka or has_settled())

    def __exit__(self, *_):
        self.kill(0, 1, 2)

    def run(self, *words, **options):
        return run(BINARY, *words, *self.flags, **options)
