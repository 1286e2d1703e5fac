"""Transactions, and the indexes and feeds beside them, from Python."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import examples, run, until

import tailrace


def test_the_docs_example_runs():
    assert run(sys.executable, "-c", "".join(examples("docs/transactions.md", "python"))).strip() == "2"


def test_threads_and_tasks_lose_no_increment(client, name):
    table = client.create_table(name, "id")

    def increment(transaction, table, row):
        count = row.value["count"] + 1 if row else 1
        transaction.put(table, {"id": "n", "count": count})
        transaction.append(name, str(count))
        return count

    def blocking(_):
        return client.transact(lambda transaction: increment(transaction, table, transaction.get(table, "n")))

    async def awaited():
        async with await tailrace.aio.connect(timeout=60) as own:
            own_table = await own.table(name)

            async def body(transaction):
                return increment(transaction, own_table, await transaction.get(own_table, "n"))

            return await asyncio.gather(*(own.transact(body) for _ in range(20)))

    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(blocking, range(80))
        assert sorted([*asyncio.run(awaited()), *counts]) == list(range(1, 101))
    assert [int(record.value) for record in client.read(name)] == list(range(1, 101))


def test_an_exception_writes_nothing_and_stands_only_if_its_reads_do(client, name):
    table, seen = client.create_table(name, "id"), []

    def body(transaction):
        transaction.put(table, {"id": "a"})
        seen.append(transaction.get(table, "b"))
        if len(seen) == 1:
            table.put({"id": "b"})
        raise KeyError(len(seen))

    with pytest.raises(KeyError, match="2"):
        client.transact(body)
    assert table.get("a") is None


def test_a_unique_index_on_two_fields_is_read_backwards_in_pages(client, name):
    table = client.create_table(name, "id")
    index = table.create_index("i", field="who", then=[("day", "integer")], unique=True)
    table.put_many({"id": day, "who": "ann", "day": day} for day in range(5))
    with pytest.raises(tailrace.Duplicate):
        table.put({"id": 9, "who": "ann", "day": 3})
    page = index.lookup("ann", below=4, reverse=True, count=2)
    assert [row.key for row in page] == ["3", "2"]
    assert [row.key for row in index.lookup("ann", below=4, reverse=True, after=page.token)] == ["1", "0"]
    assert [row.key for row in client.transact(lambda transaction: transaction.lookup(index, ("ann", 4)))] == ["4"]


def test_a_resumed_feed_sees_a_row_expire(client, name):
    table = client.create_table(name, "id", ttl=0.2)
    changes = table.changes()
    table.put({"id": "a"})
    assert next(changes).value == {"id": "a"}
    until(lambda: table.get("a") is None)
    assert next(table.changes(after=changes.token)).value is None


def test_reads_go_side_by_side_and_unique_keys_are_swapped(name):
    async def main():
        async with await tailrace.aio.connect(timeout=60) as client:
            table = await client.create_table(name, "id")
            await table.create_index("seats", field="seat", type="integer", unique=True)
            for number in range(8):
                await table.put({"id": str(number), "seat": number})

            async def rotate(transaction):
                rows = await asyncio.gather(*(transaction.get(table, str(number)) for number in range(8)))
                for row in rows:
                    transaction.put(table, row.value | {"seat": (row.value["seat"] + 1) % 8})

            await asyncio.gather(*(client.transact(rotate) for _ in range(3)))
            return (await table.get("0")).value["seat"]

    assert asyncio.run(main()) == 3
