"""The client for asyncio. Each call is that of `tailrace`, awaited, and each iterator is for `async for`.

async with await tailrace.aio.connect() as client:
    await client.append("orders", b"pizza")
    async for record in client.read("orders"):
        print(record.offset, record.value)
"""

from collections.abc import Awaitable
from datetime import timedelta
from typing import TYPE_CHECKING, Literal, cast

from . import _native
from ._values import Path, options_of

# The classes are the same. A client knows which way it was connected.
if TYPE_CHECKING:
    from ._awaited import Client, Consumer, Feed, Flow, Index, Job, Reader, Table, Transaction
else:
    from ._native import Client, Consumer, Feed, Flow, Index, Job, Reader, Table, Transaction

__all__ = ["Client", "Consumer", "Feed", "Flow", "Index", "Job", "Reader", "Table", "Transaction", "connect"]


async def connect(
    cluster: str | None = None,
    *,
    transport: Literal["auto", "ring", "tcp", "rdma"] = "auto",
    timeout: float | timedelta | None = None,
    ca: Path | None = None,
    token: str | None = None,
    placement: Literal["inline", "split", "auto"] = "inline",
    **options: object,
) -> Client:
    """Connects as `tailrace.connect` does."""
    given = options_of(timeout, cluster=cluster, transport=transport, ca=ca, token=token, **options)
    return await cast(Awaitable[Client], _native.connect(given, placement, True))
