"""The client for asyncio."""

import asyncio

import pytest

import tailrace


def run(body):
    async def main():
        async with await tailrace.aio.connect(timeout=60) as client:
            await body(client)

    asyncio.run(main())


def test_many_tasks_append_while_one_follows(name):
    async def body(client):
        reader = await client.read(name, follow=True, count=500)
        appends = asyncio.gather(*(asyncio.create_task(client.append(name, str(number))) for number in range(500)))
        assert sorted([int(record.value) async for record in reader]) == list(range(500))
        await appends

    run(body)


def test_a_wait_that_is_given_up_loses_nothing(name):
    async def body(client):
        async with client.read(name, follow=True) as reader, client.consume(name, "g", follow=True) as consumer:
            for feed in reader, consumer:
                assert await feed.receive(timeout=0.01) is None
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(anext(feed), 0.01)
            assert await consumer.receive_many(5, timeout=0) == []
            await client.append(name, "job")
            assert (await anext(reader)).value == b"job"
            assert (await anext(consumer)).attempt == 1

    run(body)


def test_jobs_are_settled_by_tasks_of_their_own(name):
    async def settle(job):
        await (job.refuse(delay=0.05) if job.attempt == 1 and job.offset % 10 == 0 else job.ack())

    async def body(client):
        await client.append_many(name, [b"job"] * 100)
        while [group.lag for group in await client.groups() if group.stream == name] != [0]:
            async with client.consume(name, "g") as consumer:
                await asyncio.gather(*[asyncio.create_task(settle(job)) async for job in consumer])

    run(body)


def test_tables_and_errors_are_as_without_it(name):
    async def body(client):
        table = await client.create_table(name, key="id", tablets=1)
        await table.put_many([{"id": "a", "size": 1}, {"id": "b", "size": 2}])
        index = await table.create_index("by-size", field="size", type="integer")
        assert [row.key async for row in index.lookup(start=2)] == ["b"]
        with pytest.raises(tailrace.ConditionFailed):
            await table.put({"id": "a"}, if_version=0)
        with pytest.raises(tailrace.NoSuchStream):
            await anext(client.read("absent"))
        with pytest.raises(TypeError, match="async for"):
            iter(table.scan())

    run(body)
