"""One task appends while another follows the stream."""

import asyncio

import tailrace


async def produce(client: tailrace.aio.Client) -> None:
    for number in range(3):
        await client.append("py-ticks", f"tick {number}")


async def main() -> None:
    async with await tailrace.aio.connect() as client:
        reader = await client.read("py-ticks", start="end", follow=True, count=3)
        producer = asyncio.create_task(produce(client))
        async for record in reader:
            print(record.value)
        await producer


asyncio.run(main())
