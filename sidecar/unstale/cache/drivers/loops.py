"""Ties what a driver keeps for an event loop to the lives of both.

An application may start a loop for each request, and need not close it. Connections and tasks refer
to their loop, so a driver that held them would keep every such loop alive. The loop holds them.
"""

import asyncio
import contextvars
import weakref
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

_FOR_EVER_S = 10 * 365 * 86_400


class Belongings:
    """Keeps one driver's connections and tasks in one loop."""

    def __init__(self) -> None:
        self.connections: dict[str, Any] = {}
        self.tasks: set[asyncio.Task[None]] = set()  # The loop refers to its tasks only weakly.

    async def close(self) -> None:
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)
        while self.connections:
            await self.connections.popitem()[1].close()


class _Locker:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop  # While the locker exists, no other loop can have this one's id.
        self.by_driver: weakref.WeakKeyDictionary[object, Belongings] = weakref.WeakKeyDictionary()
        # `asyncio.run` closes every generator that has begun, before it closes the loop.
        self._closer = self._close_at_shutdown()
        with suppress(StopIteration):
            self._closer.asend(None).send(None)
        loop.call_later(_FOR_EVER_S, id, self, context=contextvars.Context())

    async def _close_at_shutdown(self) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            for belongings in tuple(self.by_driver.values()):
                await belongings.close()


_LOCKERS: weakref.WeakValueDictionary[int, _Locker] = weakref.WeakValueDictionary()


def belongings(driver: object) -> Belongings:
    """Returns what the driver keeps for the running loop."""
    loop = asyncio.get_running_loop()
    if (locker := _LOCKERS.get(id(loop))) is None:
        locker = _LOCKERS[id(loop)] = _Locker(loop)
    return locker.by_driver.get(driver) or locker.by_driver.setdefault(driver, Belongings())
