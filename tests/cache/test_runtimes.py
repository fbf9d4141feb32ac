"""Tests tasks, event loops, forks, and clients that users bring."""

import asyncio
import gc
import itertools
import os
import threading
import time
from functools import partial

import anyio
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


@pytest.fixture
def abandon():
    """Runs a request in a new event loop, which is left with a load under way."""

    def run(request, how):
        async def never():
            started.set()
            await asyncio.sleep(600)

        loop, started = asyncio.new_event_loop(), asyncio.Event()
        task = loop.create_task(request(never))
        loop.run_until_complete(asyncio.wait_for(started.wait(), 10))
        if how != "dropped":
            loop.close()
        kept.extend([task] * (how == "closed and remembered"))

    kept = []
    gc.disable()  # Nothing may rest on when the collector happens to run.
    yield run
    kept.clear()
    gc.enable()
    gc.collect()


_WAYS = pytest.mark.parametrize("how", ["closed", "closed and remembered", "dropped"])


@_WAYS
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_an_abandoned_loop_keeps_no_turn_and_no_connection(server, url, abandon, how):
    limits = Limits(loads=2, wait=0, tenant_prefix="t", tenant_loads=1)
    cache = AsyncCache(f"{url}?client_name=abandoned", limits=limits, timeout=30)
    for number in range(6):
        abandon(partial(cache.get, f"t{number % 3}:{number}"), how)
    assert asyncio.run(cache.get("t0:last", one)) == 1
    gc.collect()
    eventually(lambda: "abandoned" not in {each["name"] for each in server.client_list()}, 5)


@_WAYS
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_reload_in_an_abandoned_loop_can_be_asked_for_again(url, abandon, load, how):
    cache = AsyncCache(url, stale=60, lock_ttl=0, limits=Limits(loads=1), timeout=30)

    async def reload():
        async with cache, asyncio.timeout(5):
            while await cache.get("k", load) == 1:
                await asyncio.sleep(0.01)

    asyncio.run(cache.get("k", load))
    asyncio.run(cache.invalidate(keys=["k"]))
    abandon(partial(cache.get, "k"), how)
    asyncio.run(reload())


def test_a_waiter_gets_the_turn_of_a_loop_that_stops_after_it_began_to_wait(url):
    cache, loop = AsyncCache(url, limits=Limits(loads=1), timeout=30), asyncio.new_event_loop()
    started = threading.Event()
    task = loop.create_task(cache.get("k", lambda: started.set() or asyncio.sleep(600)))
    (thread := threading.Thread(target=loop.run_forever)).start()

    async def main():
        waiter = asyncio.create_task(cache.get("other", one))
        while not cache._flow._misses._runner.queue._waiting:
            await asyncio.sleep(0.01)
        loop.call_soon_threadsafe(loop.stop)
        return await asyncio.wait_for(waiter, 5)

    assert started.wait(30)
    assert asyncio.run(main()) == 1
    thread.join()
    task.cancel()
    loop.run_until_complete(asyncio.wait([task]))
    loop.run_until_complete(cache.close())
    loop.close()


def test_asyncio_run_leaves_no_connection_behind(server, url):
    cache = AsyncCache(f"{url}?client_name=per-request")
    gc.disable()
    try:
        assert [asyncio.run(cache.get("k", one)) for _ in range(3)] == [1] * 3
        eventually(lambda: "per-request" not in {each["name"] for each in server.client_list()}, 5)
    finally:
        gc.enable()


@pytest.mark.parametrize("is_own_client", [False, True])
@pytest.mark.parametrize("is_hit", [False, True])
def test_a_cancellation_at_any_step_reaches_the_task(url, is_own_client, is_hit):
    async def cancel_after(cache, steps):
        """Says whether the read was still under way."""
        task = asyncio.create_task(cache.get("k" if is_hit else str(steps), one))
        for _ in range(steps):
            await asyncio.sleep(0)
            time.sleep(0.001)  # Redis has then answered, so that a read takes few steps.
        is_under_way = task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() == is_under_way, steps
        return is_under_way

    async def main():
        async with (
            redis.asyncio.Redis.from_url(url, socket_timeout=30) as client,
            AsyncCache(client if is_own_client else url, budget=None, timeout=30) as cache,
        ):
            for steps in itertools.count():
                await cache.get("k", one)
                if not await cancel_after(cache, steps):
                    break
            asyncio.current_task().cancel()
            with pytest.raises(asyncio.CancelledError):
                await cache.get("k", one)

    asyncio.run(main())


def test_a_cancel_scope_of_anyio_gets_its_own_cancellation_back(url):
    async def main():
        async def cancel_after(scope, steps):
            for _ in range(steps):
                await asyncio.sleep(0)
            scope.cancel()

        async with AsyncCache(url, budget=None, timeout=30) as cache:
            for steps in range(10):
                await cache.get("k", one)
                with anyio.CancelScope() as scope:
                    canceller = asyncio.create_task(cancel_after(scope, steps))
                    await cache.get("k", one)
                await canceller
        return "finished"

    assert asyncio.run(main()) == "finished"
