"""Covers where redis-py's versions differ. `test_install.py` runs this on older ones too."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import redis

from stack.ports import HOST
from unstale import Cache, urls
from unstale.transport import pools
from unstale.transport.wire import run_blocking

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")


@pytest.mark.parametrize(
    "text",
    [
        "ASK 7 127.0.0.1:1",
        "CLUSTERDOWN it is down",
        "CROSSSLOT keys differ",
        "ERR unknown command",
        "MASTERDOWN no link",
        "MOVED 7 127.0.0.1:1",
        "NOPERM not for you",
        "NOREPLICAS too few",
        "NOSCRIPT no such script",
        "OOM it is full",
        "READONLY a replica",
        "TRYAGAIN later",
        "WRONGTYPE not a set",
    ],
)
def test_a_refusal_has_its_code(url, text):
    refuse = ("EVAL", "return redis.error_reply(ARGV[1])", 0, text)
    with closing(pools.SingleConnections(urls.topology(url), 10)) as connections:
        (refusal,) = run_blocking(connections.send("", [refuse], False))
    assert refusal.status_code == text.split()[0]


def test_a_connection_does_not_announce_its_library(server, cache, load):
    assert [cache.get("k", load), cache.get("k", load)] == [1, 1]
    assert "cmdstat_client|setinfo" not in server.info("commandstats")


def test_a_clients_full_pool_is_no_outage(url, load):
    with redis.Redis.from_url(url, max_connections=1) as client:
        cache, pool = Cache(client, budget=None), client.connection_pool
        assert cache.get("k", load) == 1
        taken = pool.get_connection(*pools.GET_CONNECTION_ARGUMENTS)
        assert cache.get("k", load) == 2
        pool.release(taken)
        assert cache.get("k", load) == 1


def test_readers_do_not_queue_behind_one_that_is_connecting(new_cache):
    with ThreadPoolExecutor(3) as threads, ExitStack() as sockets:
        silent = sockets.enter_context(socket.create_server((HOST, 0)))
        silent.settimeout(10)
        cache = new_cache(f"redis://:password@{HOST}:{silent.getsockname()[1]}", timeout=30)
        reads = [threads.submit(cache.get, key, int) for key in "abc"]
        for _ in reads:
            sockets.enter_context(silent.accept()[0])
    assert [each.result() for each in reads] == [0, 0, 0]
