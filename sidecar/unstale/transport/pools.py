"""Opens redis-py's connections, and sends commands on them without retrying or decoding."""

from collections.abc import Sequence
from typing import Any

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from unstale.errors import UnavailableError
from unstale.transport.wire import Command
from unstale.urls import Topology


def from_url(pool_class: Any, retry_class: Any, url: str, timeout_s: float) -> Any:
    """Makes a pool that gives bytes, never retries and connects late, or raises ValueError."""
    try:
        pool = pool_class.from_url(
            url,
            socket_timeout=timeout_s,
            socket_connect_timeout=timeout_s,
            retry=retry_class(NoBackoff(), 0),
            driver_info=None,  # Or an account without CLIENT SETINFO would fill the ACL log.
            max_connections=2**31,  # The callers are the limit; by default the 101st would fail.
        )
        pool.connection_kwargs["decode_responses"] = False  # Applications' URLs often ask for it.
        pool.connection_class(**pool.connection_kwargs)
    except (TypeError, ValueError, redis.RedisError) as error:
        raise ValueError(f"the Redis URL has a bad option after its '?': {error}") from None
    return pool


def address_of(pool: Any) -> str:
    """Returns the server's address for messages, without the password."""
    where = pool.connection_kwargs
    return str(where.get("path") or f"{where.get('host')}:{where.get('port', 6379)}")


def pack(commands: Sequence[Any]) -> bytes:
    return b"".join(map(hiredis.pack_command, commands))


def exchange(connection: Any, commands: Sequence[Any]) -> list[Any]:
    """Makes one round trip on a blocking connection. A refusal takes the place of its reply."""
    replies = []
    try:
        connection.send_packed_command([pack(commands)])
        for _ in commands:
            try:
                replies.append(connection.read_response(disable_decoding=True))
            except redis.ResponseError as refusal:
                replies.append(refusal)
    except BaseException:
        connection.disconnect()  # Or its next user would read our replies.
        raise
    if was_demoted(replies):
        connection.disconnect()
    return replies


def was_demoted(replies: list[Any]) -> bool:
    """Says whether a replica answered. A new connection may then lead to the new primary."""
    return redis.ReadOnlyError in map(type, replies)


class SingleConnections:
    """Keeps one connection to each server, for one thread.

    A connection that broke while idle fails its next use, so the thread learns of every break.
    """

    def __init__(self, topology: Topology, timeout_s: float) -> None:
        """Raises ValueError for a bad option."""
        self._topology, self._timeout_s = topology, timeout_s
        self._connections: dict[str, tuple[Any, str]] = {}
        self._connection(topology.example)

    def describe(self, address: str) -> str:
        return self._connection(address)[1]

    def close(self) -> None:
        for connection, _ in self._connections.values():
            connection.disconnect()

    async def send(
        self, address: str, commands: Sequence[Command], despite_outage: bool
    ) -> list[Any]:
        connection, described = self._connection(address)
        try:
            return exchange(connection, commands)
        except (redis.RedisError, OSError) as error:
            self.close()  # If Redis closed one for being idle, it has closed the others too.
            raise UnavailableError("Redis", described, error) from error

    def _connection(self, address: str) -> tuple[Any, str]:
        if address not in self._connections:
            url = self._topology.url(address)
            pool = from_url(redis.ConnectionPool, Retry, url, self._timeout_s)
            settings = pool.connection_kwargs | {"protocol": 2}  # A hash then comes as a list.
            self._connections[address] = pool.connection_class(**settings), address_of(pool)
        return self._connections[address]
