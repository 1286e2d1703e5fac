"""Runs the native module's calls on an asyncio event loop."""

import asyncio
from weakref import WeakKeyDictionary

from ._native import Bell, Call


class _Waiters:
    """The calls that wait on one loop, by their tokens."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = Bell()
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.bell.fileno(), self._wake_rung)

    def _wake_rung(self) -> None:
        for token in self.bell.take_tokens():
            self.wake(token)

    def wake(self, token: int) -> None:
        future = self.futures.get(token)
        if future is not None and not future.done():
            future.set_result(None)


_LOOPS: "WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters]" = WeakKeyDictionary()


async def complete(call: Call, timeout: float | None, otherwise: object) -> object:
    """The call's result, or `otherwise` once the timeout has passed."""
    loop = asyncio.get_running_loop()
    waiters = _LOOPS.get(loop) or _LOOPS.setdefault(loop, _Waiters(loop))
    token = id(call)
    is_over = False

    def give_up() -> None:
        nonlocal is_over
        is_over = True
        waiters.wake(token)

    timer = None if timeout is None else loop.call_later(timeout, give_up)
    try:
        while (result := call.poll(waiters.bell, token)) is None:
            if is_over:
                return otherwise
            waiters.futures[token] = future = loop.create_future()
            await future
        return result[0]
    finally:
        waiters.futures.pop(token, None)
        call.cancel()
        if timer is not None:
            timer.cancel()
