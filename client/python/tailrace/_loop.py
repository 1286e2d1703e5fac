"""Runs the native module's calls on an asyncio event loop."""

import asyncio
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from ._native import Bell, Call

_CALLS_IN_A_ROW_MAX = 256


class _Waiters:
    """The calls that wait on one loop, by their tokens."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = Bell()
        self.futures: dict[int, asyncio.Future[bool]] = {}
        self.calls_in_a_row = 0
        loop.add_reader(self.bell.fileno(), self._wake_rung)

    def _wake_rung(self) -> None:
        for token in self.bell.take_tokens():
            self._wake(token, False)

    def _wake(self, token: int, is_over: bool) -> None:
        future = self.futures.get(token)
        if future is not None and not future.done():
            future.set_result(is_over)

    async def run(self, call: Call, timeout: float | None) -> tuple[object] | None:
        # Records that are at hand need no wait, and would keep other tasks from their turn.
        self.calls_in_a_row = (self.calls_in_a_row + 1) % _CALLS_IN_A_ROW_MAX
        if self.calls_in_a_row == 0:
            await asyncio.sleep(0)
        loop, token, is_over = asyncio.get_running_loop(), id(call), False
        deadline = None if timeout is None else loop.time() + timeout
        while (result := call.poll(self.bell, token)) is None and not is_over:
            self.futures[token] = future = loop.create_future()
            timer = None if deadline is None else loop.call_at(deadline, self._wake, token, True)
            try:
                is_over = await future or (deadline is not None and loop.time() >= deadline)
            finally:
                del self.futures[token]
                if timer is not None:
                    timer.cancel()
        return result


_LOOPS: "WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters]" = WeakKeyDictionary()


async def complete(call: Call) -> object:
    return await first_in_time([(call, None)], None)


async def first_in_time(tries: Iterable[tuple[Call, float | None]], otherwise: object) -> object:
    """The result of the first call that ends within its timeout."""
    loop = asyncio.get_running_loop()
    waiters = _LOOPS.get(loop) or _LOOPS.setdefault(loop, _Waiters(loop))
    for call, timeout in tries:
        try:
            if result := await waiters.run(call, timeout):
                return result[0]
        finally:
            call.cancel()
    return otherwise
