"""Drives the flow for `AsyncCache`, on the caller's event loop."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import redis.asyncio
from redis.asyncio.retry import Retry

from unstale.cache.drivers import Work, topology_of
from unstale.cache.drivers.connections import FAILURES, IdleConnections, OutageGuard
from unstale.transport import pools
from unstale.transport.wire import Command

_MAX_CONNECTIONS = 64


class EventedDriver:
    """A connection belongs to one event loop, so from a URL each loop gets a pool of its own."""

    def __init__(self, server: object, timeout_s: float) -> None:
        self.topology = topology_of(server, redis.asyncio.Redis)
        self._server: Any = server
        self._timeout_s = timeout_s
        self._outages: dict[str, OutageGuard] = {}
        self._nodes: dict[tuple[asyncio.AbstractEventLoop, str], _Connections] = {}
        if server:
            self._open(self.topology.example)  # A bad option is an error now.
        self._tasks: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        loop = asyncio.get_running_loop()
        tasks = [task for task in tuple(self._tasks) if task.get_loop() is loop]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for place in tuple(self._nodes) if isinstance(self._server, str) else ():
            if place[0] is loop and (connections := self._nodes.pop(place, None)):
                await connections.pool.aclose()

    def describe(self, address: str) -> str:
        return self._outages[address].address

    async def send(
        self, address: str, commands: Sequence[Command], despite_outage: bool
    ) -> list[Any]:
        loop = asyncio.get_running_loop()
        connections = self._nodes.get((loop, address)) or self._attach(loop, address)
        outage = self._outages[address]
        async with connections.turns:
            is_probe = outage.check(despite_outage)
            try:
                replies = await connections.exchange(commands)
            except FAILURES as error:
                raise outage.failed(error) from None
            finally:
                if is_probe:
                    outage.probe_ended()
        outage.answered(replies)
        return replies

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        result = function(*arguments)
        return await result if inspect.isawaitable(result) else result

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, future: Future[None], seconds: float) -> None:
        await asyncio.wait([waiter := asyncio.wrap_future(future)], timeout=seconds)
        waiter.cancel()

    async def shield(self, work: Work) -> None:
        await asyncio.shield(self._start(work))

    def spawn(self, work: Callable[[], Work], ended: Callable[[], None]) -> None:
        self._start(work()).add_done_callback(lambda _: ended())

    def _start(self, work: Work) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)  # The loop refers to its tasks only weakly.
        task.add_done_callback(self._tasks.discard)
        return task

    def _open(self, address: str) -> Any:
        if not isinstance(self._server, str):
            return self._server.connection_pool
        url = self.topology.url(address)
        return pools.from_url(_Pool, Retry, url, self._timeout_s)

    def _attach(self, loop: asyncio.AbstractEventLoop, address: str) -> "_Connections":
        for closed in [each for each in tuple(self._nodes) if each[0].is_closed()]:
            self._nodes.pop(closed, None)
        connections = _Connections(self._open(address), is_ours=isinstance(self._server, str))
        self._outages.setdefault(address, OutageGuard(connections.pool))
        return self._nodes.setdefault((loop, address), connections)


class _Pool(redis.asyncio.ConnectionPool):
    """Connects only after it has let go of the pool's lock.

    redis-py 5.3 to 7.1 connect under it, so each task would wait out the timeouts of all before it.
    """

    async def get_connection(self, *arguments: Any, **options: Any) -> Any:
        connection = await super().get_connection(*arguments, **options)  # type: ignore[no-untyped-call]
        try:
            await super().ensure_connection(connection)
        except BaseException:
            await self.release(connection)
            raise
        return connection

    async def ensure_connection(self, connection: Any) -> None:
        """Does nothing, because redis-py may call it under the lock."""


class _Connections:
    def __init__(self, pool: Any, *, is_ours: bool) -> None:
        self.pool, self._is_ours, self._idle = pool, is_ours, IdleConnections()
        self.turns = asyncio.Semaphore(min(_MAX_CONNECTIONS, pool.max_connections))

    async def exchange(self, commands: Sequence[Command]) -> list[Any]:
        connection, is_warm = self._idle.take()
        if not is_warm:
            if connection:
                await self.pool.release(connection)
            connection = await self.pool.get_connection(*pools.GET_CONNECTION_ARGUMENTS)
        replies = []
        try:
            await connection.send_packed_command(pools.pack(commands))
            for _ in commands:
                try:
                    replies.append(await connection.read_response(disable_decoding=True))
                except redis.ResponseError as refusal:
                    replies.append(pools.with_code(refusal))
            if pools.was_demoted(replies):
                await connection.disconnect(nowait=True)
        except BaseException:
            await connection.disconnect(nowait=True)  # Or its next user would read our replies.
            await self.pool.release(connection)
            raise
        if self._is_ours:
            self._idle.keep(connection)
        else:
            await self.pool.release(connection)
        return replies
