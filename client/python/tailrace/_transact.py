"""The attempts of a transaction."""

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import _awaited, _native


def blocking(transaction: "_native.Transaction", body: "Callable[[_native.Transaction], object]") -> object:
    while True:
        try:
            result = body(transaction)
            if inspect.iscoroutine(result):
                result.close()
                raise TypeError("the client blocks: for asyncio, use tailrace.aio.connect")
        except Exception:
            # Reads from different moments may be the cause.
            if (pause := transaction._end(has_failed=True)) is None:
                raise
        else:
            if (pause := transaction._end(has_failed=False)) is None:
                return result
        time.sleep(pause)


async def awaited(transaction: "_awaited.Transaction", body: "Callable[[_awaited.Transaction], object]") -> object:
    while True:
        try:
            result = body(transaction)
            result = await result if inspect.isawaitable(result) else result
        except Exception:
            if (pause := await transaction._end(has_failed=True)) is None:
                raise
        else:
            if (pause := await transaction._end(has_failed=False)) is None:
                return result
        await asyncio.sleep(pause)
