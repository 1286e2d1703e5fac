"""Python's own concerns: the GIL, signals, fork, and the way to a guarded cluster."""

import contextlib
import inspect
import os
import signal
import subprocess
import sys
import threading

import pytest
from support import PATIENCE, ROOT, examples, run, until

import tailrace


def test_a_call_that_waits_lets_other_threads_run(client, name):
    reader, got = client.read(name, follow=True), []
    thread = threading.Thread(target=lambda: got.append(next(reader).value))
    interval = sys.getswitchinterval()
    # This thread then gets the GIL back only if the other gives it up.
    sys.setswitchinterval(2 * PATIENCE)
    try:
        thread.start()
        client.append(name, "hello")
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert got == [b"hello"]


@pytest.mark.parametrize("feed", ["read(name, follow=True)", "consume(name, 'g', follow=True)"])
def test_ctrl_c_ends_a_wait(name, feed):
    program = f"""
import signal, tailrace
signal.signal(signal.SIGINT, signal.default_int_handler)
with tailrace.connect() as client:
    name = {name!r}
    feed = client.{feed}
    try:
        print("waiting", flush=True)
        next(feed)
    except KeyboardInterrupt:
        client.append(name, "after")
        print(next(feed).value)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "waiting\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE)[0] == "b'after'\n"


@pytest.mark.parametrize("kind", ["read", "consume"])
def test_an_item_that_comes_just_after_a_signal_is_not_lost(name, kind):
    def interrupt_then_append():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        client.append(name, "item")

    def interrupt(*_):
        raise InterruptedError

    with tailrace.connect() as client:
        feed = client.read(name, follow=True) if kind == "read" else client.consume(name, "g", follow=True)
        client.append(name, "first")
        next(feed)
        before, interval = signal.signal(signal.SIGUSR1, interrupt), sys.getswitchinterval()
        gate = threading.Event()
        thread = threading.Thread(target=lambda: gate.wait() and interrupt_then_append())
        thread.start()
        # The other thread then runs only once this one waits.
        sys.setswitchinterval(2 * PATIENCE)
        try:
            gate.set()
            with pytest.raises(InterruptedError):
                next(feed)
        finally:
            sys.setswitchinterval(interval)
            thread.join()
            signal.signal(signal.SIGUSR1, before)
        item = feed.receive(timeout=20)
        assert (item.value, getattr(item, "attempt", 1)) == (b"item", 1)


def test_a_child_is_told_to_connect_again_and_leaves_its_parents_client_alone(name):
    program = f"""
import os, sys, tailrace
with tailrace.connect() as client:
    client.append({name!r}, "before")
    table, consumer = client.create_table({name!r}, tablets=1), client.consume({name!r}, "g")
    job, reader = next(consumer), client.read({name!r}, cursor="c")
    if os.fork() == 0:
        for call in [lambda: client.append({name!r}, "no"), job.ack, reader.receive, lambda: table.get("k")]:
            try:
                call()
            except tailrace.Closed as error:
                print("fork" in str(error))
        tailrace.connect().append({name!r}, "child")
        sys.exit()
    assert os.wait()[1] == 0
    job.ack()
    client.append({name!r}, "after")
    print(*(record.value.decode() for record in client.read({name!r})))
"""
    assert run(sys.executable, "-c", program).split() == ["True"] * 4 + ["before", "child", "after"]


def test_tls_and_tokens_come_from_arguments_or_from_the_environment(own_cluster, monkeypatch):
    with own_cluster(is_guarded=True) as cluster:
        reading = cluster.run("token", "create", "reader", "--rights", "read").strip()
        for transport in ["ring", "tcp"]:
            with tailrace.connect(cluster.address, transport=transport, ca=cluster.ca, token=cluster.token) as client:
                client.append("s", transport)
        monkeypatch.setenv("TAILRACE_CA", str(cluster.ca))
        with pytest.raises(tailrace.Forbidden):
            tailrace.connect(cluster.address)
        monkeypatch.setenv("TAILRACE_TOKEN", reading)
        with tailrace.connect(cluster.address) as client:
            assert [record.value for record in client.read("s")] == [b"ring", b"tcp"]
            with pytest.raises(tailrace.Forbidden):
                client.append("s", "no")


def test_an_append_to_a_cluster_that_stands_still_has_an_unknown_fate(own_cluster):
    with own_cluster() as cluster, tailrace.connect(cluster.address, timeout=2) as client:
        client.append("s", "first")
        for node in cluster.nodes:
            node.send_signal(signal.SIGSTOP)
            os.waitpid(node.pid, os.WUNTRACED)
        with pytest.raises(tailrace.TimedOut) as caught:
            client.append("s", "second")
        assert caught.value.fate is tailrace.Fate.UNKNOWN
        for node in cluster.nodes:
            node.send_signal(signal.SIGCONT)
        cluster.await_service()
        client.append("s", "third")
    with pytest.raises(tailrace.Unreachable):
        tailrace.connect(cluster.address, timeout=1)


def test_a_reader_goes_on_after_an_outage_that_has_timed_it_out(own_cluster):
    cluster = own_cluster()
    with cluster:
        client = tailrace.connect(cluster.address, timeout=2)
        reader = client.read("s", follow=True)
    with pytest.raises(tailrace.TimedOut):
        next(reader)

    def receive():
        with contextlib.suppress(tailrace.TimedOut, tailrace.Lost):
            return next(reader)

    with cluster, client:
        cluster.run("append", "s", input="back")
        assert until(receive).value == b"back"


def test_each_kind_of_error_has_an_exception():
    kinds = (ROOT / "client/src/error.rs").read_text().split("pub enum ErrorKind {")[1].split("}")[0]
    names = [line.strip(" ,") for line in kinds.splitlines() if line.endswith(",") and "/" not in line]
    assert len(names) > 15
    assert all(issubclass(getattr(tailrace, name), tailrace.Error) for name in names)


def test_each_class_and_method_has_a_docstring():
    for public in (getattr(tailrace, name) for name in tailrace.__all__):
        methods = [
            value for name, value in vars(public).items() if name[0] != "_" and inspect.ismethoddescriptor(value)
        ]
        assert all(documented.__doc__ for documented in [public, *methods]), public


def test_the_stubs_are_those_of_the_module(tmp_path):
    # The first two are in the stubs for asyncio.
    (tmp_path / "allowed").write_text(r".*\.__(aenter|aexit|all|class_getitem)__")
    flags = ["--ignore-disjoint-bases", "--allowlist", "allowed"]
    run(sys.executable, "-m", "mypy.stubtest", "tailrace._native", *flags, cwd=tmp_path)


def test_the_stubs_for_asyncio_have_the_same_calls():
    def calls(file):
        text = (ROOT / "client/python/tailrace" / file).read_text().split("_Item_co = ")[1]
        members = text.replace("async def", "def").replace("Awaitable[_Result]", "_Result").split("def ")
        return ["".join(member.split("...")[0].split()).replace(",)", ")") for member in members if member[:2] != "__"]

    assert calls("_awaited.pyi") == calls("_native.pyi")


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/groups.md"])
def test_the_docs_examples_run(page, own_cluster, monkeypatch):
    with own_cluster() as cluster:
        monkeypatch.setenv("TAILRACE_CLUSTER", cluster.address)
        assert run(sys.executable, "-c", "\n".join(examples(page, "python")))
