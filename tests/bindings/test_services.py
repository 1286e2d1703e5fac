"""Groups, tables, indexes and flows from Python."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import until

import tailrace

FLOW = """
name = "{name}"
operators.in = {{ kind = "source", stream = "{name}" }}
operators.large = {{ kind = "filter", input = "in", where = "record.size > {size}" }}
operators.out = {{ kind = "sink", input = "large", stream = "{name}-large" }}
"""


def test_threads_share_a_consumer_and_keep_each_keys_order(client, name):
    client.append_many(name, map(str, range(600)), keys=[str(number % 7) for number in range(600)])
    done = []

    def work(count):
        while jobs := consumer.receive_many(count):
            done.extend((job.key, int(job.value)) for job in jobs)
            consumer.ack_many(jobs)

    with client.consume(name, "g", ordered_by_key=True) as consumer, ThreadPoolExecutor() as pool:
        list(pool.map(work, [1, 2, 5]))
    assert sorted(done, key=lambda job: job[0]) == sorted((b"%d" % (number % 7), number) for number in range(600))


def test_a_worker_that_only_looks_in_now_and_then_gets_its_job(client, name):
    client.append(name, "job")
    with client.consume(name, "g", ack_wait=1) as consumer:
        # A job that is left half taken goes back to the group within that pause.
        assert until(lambda: time.sleep(0.3) or consumer.receive(timeout=0)).attempt == 1


def test_each_verdict_has_its_effect(client, name):
    client.append(name, "job", key="k")
    consumer = client.consume(name, group="g", max_attempts=2, dead_letter=name + "-dead")
    next(consumer).release()
    job = next(consumer)
    job.extend(60)
    job.refuse(delay=0)
    with pytest.raises(tailrace.TooLate):
        job.ack()
    job = next(consumer)
    assert (job.attempt, job.key, job.value, isinstance(job, tailrace.Record)) == (2, b"k", b"job", True)
    job.refuse("no flour")
    assert list(consumer) == []
    assert dict(next(client.read(name + "-dead")).headers)["tailrace-reason"] == b"no flour"
    assert [(group.lag, group.dead_letters) for group in client.groups() if group.stream == name] == [(0, 1)]
    consumer.close()
    assert [client.delete_group(name, "g"), client.delete_group(name, "g")] == [True, False]


def test_a_client_that_closes_gives_its_jobs_up_at_once(client, name):
    client.append(name, "job")
    with tailrace.connect() as other:
        jobs = list(other.consume(name, "g", ack_wait=3600))
    assert [group.workers for group in client.groups() if group.stream == name] == [0]
    assert next(client.consume(name, "g")).attempt == 2
    with pytest.raises(tailrace.Closed):
        jobs[0].ack()


@pytest.mark.parametrize(("exception", "attempt"), [(KeyboardInterrupt, 1), (ValueError, 2)])
def test_an_exception_spends_an_attempt_unless_it_is_an_order_to_stop(client, name, exception, attempt):
    def fail():
        with client.consume(name, "g") as consumer:
            for _job in consumer:
                raise exception

    client.append(name, "job")
    with pytest.raises(exception):
        fail()
    assert next(client.consume(name, "g")).attempt == attempt


def test_a_prefix_has_no_group_and_makes_no_stream(client, name):
    with pytest.raises(tailrace.Invalid, match="prefix"):
        client.consume(name + "*", "g", follow=True)
    assert name + "*" not in [stream.name for stream in client.streams()]


def test_rows_are_dicts_with_versions(client, name, cluster):
    menu = client.create_table(name, key="id")
    changes = menu.changes()
    version = menu.put({"id": 7, "dish": "crème", "large": 2**70}, if_version=0)
    row = menu.get(7)
    assert (row.key, row.version, row.value) == ("7", version, {"id": 7, "dish": "crème", "large": 2**70})
    assert "crème" in cluster.run("table", "get", name, "7")
    with pytest.raises(tailrace.ConditionFailed) as caught:
        menu.put({"id": 7}, if_version=version + 1)
    assert caught.value.version == version
    for bad in [{"no": "key"}, {"id": 1, "price": float("nan")}]:
        with pytest.raises(tailrace.Invalid):
            menu.put(bad)
    assert [menu.delete("7"), menu.delete("7"), menu.get("7")] == [True, False, None]
    assert [(change.key, change.value is None) for change in (next(changes), next(changes))] == [
        ("7", False),
        ("7", True),
    ]
    client.drop_table(name)
    with pytest.raises(tailrace.NoSuchTable):
        client.table(name)


def test_a_table_without_a_key_field_takes_any_bytes(client, name):
    table = client.create_table(name, tablets=1)
    table.put(b"\xff", key=b"\xfe")
    (row,) = table.scan()
    assert (row.key, row.raw) == (b"\xfe", b"\xff")
    with pytest.raises(tailrace.Invalid, match="raw"):
        _ = row.value


def test_an_index_finds_ranges_of_a_batch(client, name):
    table = client.create_table(name, "id", tablets=2)
    rows = [{"id": f"r{number:05}", "size": number % 100} for number in range(6000)]
    assert len(table.put_many(rows)) == 6000
    index = table.create_index("by-size", field="size", type="integer")
    by_size = sorted(rows, key=lambda row: row["size"])
    assert [row.value for row in index.lookup(above=10, to=30)] == [row for row in by_size if 10 < row["size"] <= 30]
    assert [row.key for row in table.index("by-size").lookup(3, count=2)] == ["r00003", "r00103"]
    assert [row and row.key for row in table.get_many(["r00001", "none"])] == ["r00001", None]
    with pytest.raises(TypeError):
        index.lookup(None)
    table.drop_index("by-size")
    assert table.indexes() == []


def test_a_flow_is_started_changed_and_deleted(client, name, tmp_path):
    path = tmp_path / "flow.toml"

    def passed(size):
        client.append(name, f'{{"size": {size}}}')
        assert flow.drain()["errors"] == 0
        return client.check_tail(name + "-large")

    path.write_text(FLOW.format(name=name, size=1))
    flow = client.start_flow(path)
    assert passed(2) == 1
    path.write_text(FLOW.format(name=name, size=5))
    assert flow.update(path)["changed"] == ["large"]
    assert passed(2) == 1
    assert flow.rollback()["version"] == 3
    assert (passed(2), client.flow(name).status()["state"], len(flow.history())) == (2, "running", 3)
    flow.delete()
    assert name not in [listed["name"] for listed in client.flows()]
