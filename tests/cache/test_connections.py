"""Tests how many connections a cache opens, and what it takes for an outage."""

import asyncio
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis.asyncio

from stack.daemons import eventually
from stack.ports import HOST
from unstale import AsyncCache, Cache


@pytest.mark.parametrize("is_client", [False, True])
@pytest.mark.parametrize("is_connected", [False, True])
def test_a_pause_of_the_event_loop_is_no_outage(server, url, is_connected, is_client):
    async def read_across_a_pause(turns_before_it):
        client = redis.asyncio.Redis.from_url(url, socket_timeout=0.2, socket_connect_timeout=0.2)
        options = {"budget": None, "timeout": 0.2, "observer": seen.append}
        async with client, AsyncCache(client if is_client else url, **options) as cache:
            if is_connected:
                await cache.get("k", int)
            server.client_pause(30)  # The reply comes during the loop's pause.
            reader = asyncio.create_task(cache.get("k", int))
            for _ in range(turns_before_it):
                await asyncio.sleep(0)
            time.sleep(0.25)
            await reader

    seen = []
    for turns in (1, 8):
        asyncio.run(read_across_a_pause(turns))
    assert "redis_error" not in [each.kind for each in seen]


def test_a_redis_that_stops_answering_is_an_outage(server, new_cache, load, seen):
    cache = new_cache(timeout=0.2)
    cache.get("k", load)
    server.client_pause(60_000, all=False)  # It holds up scripts, and so the miss.
    try:
        assert cache.get("other", load) == 2
    finally:
        server.client_unpause()
    assert seen["redis_error"]


def test_a_thousand_threads_share_a_bounded_pool(server, url):
    kinds, meeting = [], threading.Barrier(1000)

    def read(n):
        meeting.wait()
        return cache.get(str(n), lambda: n)

    before = server.info("stats")["total_connections_received"]
    options = {"budget": None, "timeout": 60, "observer": lambda each: kinds.append(each.kind)}
    with Cache(url, **options) as cache, ThreadPoolExecutor(1000) as threads:
        server.client_pause(60_000, all=False)
        try:
            values = threads.map(read, range(1000))
            eventually(lambda: server.info("clients")["blocked_clients"] >= 64)
        finally:
            server.client_unpause()
        assert list(values) == list(range(1000))
    assert "redis_error" not in kinds
    assert server.info("stats")["total_connections_received"] - before <= 64


def test_threads_that_wait_for_a_connection_do_not_each_try_a_silent_redis():
    meeting = threading.Barrier(300)

    def read(n):
        meeting.wait()
        return cache.get(str(n), lambda: n)

    with socket.create_server((HOST, 0), backlog=500) as silent, ThreadPoolExecutor(300) as threads:
        with Cache(f"redis://{HOST}:{silent.getsockname()[1]}", timeout=0.5) as cache:
            assert list(threads.map(read, range(300))) == list(range(300))
        silent.setblocking(False)
        attempts = 0
        with pytest.raises(BlockingIOError):  # noqa: PT012
            while silent.accept()[0].close() is None:
                attempts += 1
    assert attempts < 100
