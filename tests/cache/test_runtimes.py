"""Tests tasks, event loops, forks, and clients that users bring."""

import asyncio
import os
import threading

import fastapi
import httpx
import pytest
import redis
import redis.asyncio

from stack.daemons import eventually
from unstale import AsyncCache, Cache, Limits, OverloadedError, depends_on


async def one():
    return 1


def test_a_cancelled_load_stores_nothing_and_frees_its_lock_and_its_turn(server, url):
    async def main():
        async with AsyncCache(url, limits=Limits(loads=1, wait=5), lock_ttl=600) as cache:
            started = asyncio.Event()

            async def never():
                started.set()
                await asyncio.Event().wait()

            running = asyncio.create_task(cache.get("k", never))
            await started.wait()
            queued = asyncio.create_task(cache.get("other", one))
            await asyncio.sleep(0.1)
            for task in (queued, running):
                task.cancel()
                await asyncio.wait([task])
            assert not server.keys("unstale:v1:[el]:*")
            return await cache.get("k", one)

    assert asyncio.run(main()) == 1


def test_a_thousand_tasks_share_a_load_and_keep_their_tags_apart(url, seen):
    cache = AsyncCache(url, budget=None, timeout=30, observer=lambda each: seen.update([each.kind]))

    async def read(n):
        async def load():
            depends_on(f"t{n}")
            await asyncio.sleep(0.01)
            return n

        # On a busy machine a thousand tasks can outlast the usual lock, and then load again.
        return await cache.get(str(n), load, budget=60, lock_ttl=60)

    async def main():
        return await asyncio.gather(*(read(n % 10) for n in range(1000)))

    assert asyncio.run(main()) == list(range(10)) * 100
    asyncio.run(cache.invalidate(tags=["t3"]))  # Each run is another event loop.
    asyncio.run(main())
    assert (seen["load"], seen["redis_error"]) == (11, 0)


def test_a_loader_that_fans_out_counts_for_each_branch(url):
    cache, running, peaks = AsyncCache(url, limits=Limits(loads=3)), [], []

    async def branch():
        running.append(1)
        peaks.append(len(running))
        await asyncio.sleep(0.05)
        return running.pop()

    async def fan_out():
        async with cache.snapshot():
            return await asyncio.gather(*(cache.get(str(n), branch) for n in range(12)))

    assert asyncio.run(cache.get("top", fan_out)) == [1] * 12
    assert max(peaks) == 3


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forgets_the_loads_of_its_parents_threads(url):
    cache, started, may_finish = Cache(url, limits=Limits(loads=1, wait=0)), [], threading.Event()
    thread = threading.Thread(
        target=cache.get, args=["k", lambda: started.append(1) or may_finish.wait()]
    )
    thread.start()
    try:
        eventually(lambda: started)
        with pytest.raises(OverloadedError):
            cache.get("child's", int)
        if (child := os.fork()) == 0:
            try:
                cache.get("child's", lambda: "loaded there")
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert cache.get("child's", pytest.fail) == "loaded there"
    finally:
        may_finish.set()
        thread.join()


@pytest.mark.parametrize("protocol", [2, 3])
def test_clients_that_decode_replies_read_each_others_entries(url, protocol):
    options = {"decode_responses": True, "protocol": protocol}
    cache = Cache(redis.Redis.from_url(url, **options))
    assert cache.get("k", lambda: b"\xff", after=cache.token()) == b"\xff"

    async def main():
        async with redis.asyncio.Redis.from_url(url, **options) as client:
            assert await AsyncCache(client).get("new", one) == 1
            return await AsyncCache(client).get("k", pytest.fail)

    assert asyncio.run(main()) == b"\xff"
    assert cache.get("new", pytest.fail) == 1


def test_a_loaders_exception_comes_out_as_it_is(url):
    with pytest.raises(StopIteration):
        Cache(url).get("k", lambda: next(iter([])))


def test_without_redis_only_loaders_run(load):
    cache = Cache(None, source="bank")
    with cache.after(cache.token()), cache.snapshot():
        assert [cache.get("k", load, lag=600), cache.get("k", load), cache.refresh("k", load)] == [
            1,
            2,
            3,
        ]
    assert cache.invalidate(tags=["t"])
    assert asyncio.run(AsyncCache(None).get("k", one)) == 1


def test_a_reload_that_is_cancelled_before_it_starts_can_be_asked_for_again(url, load):
    cache = AsyncCache(url, stale=60, limits=Limits(loads=1))

    async def main():
        await cache.get("k", load)
        await cache.invalidate(keys=["k"])
        assert await cache.get("k", load) == 1
        await cache.close()
        async with cache, asyncio.timeout(30):
            while (value := await cache.get("k", load)) == 1:
                await asyncio.sleep(0.02)
        return value

    assert asyncio.run(main()) == 2


@pytest.mark.parametrize("block", [Cache.bypass, Cache.snapshot, lambda cache: cache.after(None)])
def test_a_block_in_a_plain_fastapi_dependency_raises_with_the_remedy(block):
    app = fastapi.FastAPI()

    def dependency():
        with block(Cache(None)):
            yield

    app.get("/", dependencies=[fastapi.Depends(dependency)])(lambda: 1)
    with pytest.raises(ValueError, match="async def"):
        fetch(app)


def test_a_block_in_an_async_fastapi_dependency_reaches_a_plain_handler(url, load):
    app, cache = fastapi.FastAPI(), Cache(url, budget=None)

    async def dependency():
        with cache.bypass():
            yield

    app.get("/", dependencies=[fastapi.Depends(dependency)])(lambda: cache.get("k", load))
    assert [fetch(app), fetch(app)] == [1, 2]


def fetch(app):
    async def main():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return (await client.get("http://localhost/")).json()

    return asyncio.run(main())
