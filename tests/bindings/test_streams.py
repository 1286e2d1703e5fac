"""Appends, reads and cursors from Python."""

import json
import pickle
from datetime import datetime, timedelta, timezone

import pytest

import tailrace


def values(records):
    return [record.value for record in records]


def test_a_record_reads_back_as_it_was_given_and_as_the_command_sees_it(client, name, cluster):
    written = datetime(1969, 7, 20, 22, 17, 40, 5, timezone(timedelta(hours=2)))
    headers = [("a", b"1"), ("a", None), ("b", "é")]
    placed = client.append(name, "pâté", key=b"", headers=headers, timestamp=written, eager=True)
    assert client.append(name, None) is None
    client.append(name, bytearray())
    first, null, empty = client.read(name)
    assert (first.position, first.offset, first.timestamp) == (placed.position, 0, placed.timestamp)
    assert (first.stream, first.key, first.value, first.writer_timestamp) == (name, b"", "pâté".encode(), written)
    assert first.headers == [("a", b"1"), ("a", None), ("b", "é".encode())]
    assert abs(first.timestamp - datetime.now(timezone.utc)) < timedelta(minutes=5)
    assert (null.value, null.key, empty.value) == (None, None, b"")
    printed = [json.loads(line) for line in cluster.run("read", name, "--json").splitlines()]
    assert [line["value"] for line in printed] == ["pâté", None, ""]


def test_a_batch_keeps_its_order_and_says_how_far_it_got(client, name):
    batch = [b"%d" % number * (number % 50) for number in range(60_000)]
    assert client.append_many(name, iter(batch), keys=map(str, range(60_000))) == 60_000
    assert [(int(record.key), record.value) for record in client.read(name)] == list(enumerate(batch))
    with pytest.raises(tailrace.Limit) as caught:
        client.append_many(name, [b"one", b"two", bytes(2 << 20), b"never"])
    assert (caught.value.acknowledged, caught.value.fate) == (2, tailrace.Fate.NOT_WRITTEN)
    assert values(client.read(name, start=60_000)) == [b"one", b"two"]


def test_a_read_starts_and_ends_where_it_is_told(client, name):
    client.append_many(name + "/a", ["012", "a", "b", "c"])
    late = client.append(name + "/b", "d", eager=True)
    assert values(client.read(name + "/a", start=1, count=2)) == [b"a", b"b"]
    assert values(client.read(name + "/a", last=1)) == [b"c"]
    assert values(client.read(name + "/*")) == [b"012", b"a", b"b", b"c", b"d"]
    assert values(client.read(start=late.position, count=1)) == [b"d"]
    assert values(client.read(name + "/b", since=late.timestamp)) == [b"d"]
    with client.read(name + "/a", start="end", follow=True) as reader:
        assert reader.receive(timeout=0.01) is None
        client.append(name + "/a", "e")
        assert reader.receive().value == b"e"
    with pytest.raises(tailrace.Closed):
        next(reader)


def test_a_loop_that_fails_gets_its_record_again(client, name):
    client.append_many(name, ["a", "b", "c", "d"])

    def fail_at(value):
        for record in client.read(name, cursor="mine"):
            assert record.value != value

    with pytest.raises(AssertionError) as caught:
        fail_at(b"b")
    del caught
    with client.read(name, cursor="mine") as reader:
        assert next(reader).value == b"b"
        with pytest.raises(tailrace.InUse, match="use a group"):
            client.read(name, cursor="mine")
        reader.commit()
    assert values(client.read(name, cursor="mine")) == [b"c", b"d"]
    assert client.cursor(name, "mine") == 4
    assert len(values(client.read(name, cursor="mine", start="beginning"))) == 4


def test_a_reader_is_told_of_a_trim_and_goes_on(client, name):
    client.append_many(name, ["a", "b", "c"])
    client.set_cursor(name, "hold", 2)
    assert client.trim(name, 3).held_by == "hold"
    reader = client.read(name, start=0)
    with pytest.raises(tailrace.Trimmed) as caught:
        next(reader)
    assert (caught.value.offsets, values(reader)) == (range(2), [b"c"])
    assert [(cursor.name, cursor.lag) for cursor in client.cursors() if cursor.stream == name] == [("hold", 1)]
    client.delete_cursor(name, "hold")
    assert client.stream(name).first_offset == 3


def test_a_name_follows_its_stream_when_that_is_made_again(client, name, cluster):
    for append in [client.append, lambda stream, value: client.append_many(stream, [value])]:
        client.append(name, "old")
        cluster.run("stream", "delete", name)
        append(name, "new")
        assert values(client.read(name)) == [b"new"]
    assert client.create_stream(name, max_age=timedelta(days=1)).max_age == 86_400
    client.set_retention(name)
    assert next(info for info in client.streams() if info.name == name).max_age is None


def test_each_failure_has_its_class_and_its_fate(client, name):
    client.append_atomic([tailrace.Draft(name, "a"), tailrace.Draft(name + "-too", "b")], if_offset=0)
    with pytest.raises(tailrace.ConditionFailed) as caught:
        client.append(name, "late", if_offset=0)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.kind, error.fate, error.next_offset) == ("ConditionFailed", "NotWritten", 1)
    for exception, call in [
        (tailrace.NoSuchStream, lambda: client.read("absent")),
        (tailrace.Invalid, lambda: client.append("_mine", b"")),
        (tailrace.Invalid, lambda: client.append(name, b"", timestamp=datetime(2026, 1, 1))),
        (tailrace.Invalid, lambda: client.append_many(name, [b""], keys=[])),
        (tailrace.Invalid, lambda: client.read(name, start="soon")),
        (tailrace.Invalid, lambda: client.read(name).receive(-1)),
        (tailrace.Limit, lambda: client.append(name, b"", key=bytes(1025))),
        (TypeError, lambda: client.append(name, {"a": 1})),
        (TypeError, lambda: client.append_many(name, "letters")),
        (tailrace.Invalid, lambda: tailrace.connect(colour="red")),
    ]:
        with pytest.raises(exception):
            call()
    with pytest.raises(tailrace.Invalid) as unwritten:
        client.append_many("_mine", [b""])
    assert (unwritten.value.fate, unwritten.value.acknowledged) == ("NotWritten", 0)
    assert client.check_tail(name) == 1
