"""Each test of `new_cache` runs twice: on `Cache`, and on `AsyncCache` driven from a thread."""

import asyncio
import functools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from unstale import AsyncCache, Cache
from unstale.store.checkpoint import Advance
from unstale.store.client import Store
from unstale.store.layout import Layout
from unstale.store.watermark import Watermark


class Blocking:
    """An `AsyncCache` behind `Cache`'s methods. Tasks and threads copy the caller's context."""

    def __init__(self, cache, loop):
        self._cache, self._loop = cache, loop

    def __getattr__(self, name):
        method = getattr(self._cache, name)
        if not asyncio.iscoroutinefunction(method):
            return method
        return lambda *args, **kwargs: self._wait(method(*map(_on_thread, args), **kwargs))

    def cached(self, *args, **kwargs):
        def decorate(function):
            guarded = self._cache.cached(*args, **kwargs)(_on_thread(function))
            return functools.wraps(function)(lambda *a, **k: self._wait(guarded(*a, **k)))

        return decorate

    def _wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


def _on_thread(argument):
    if not callable(argument):
        return argument

    @functools.wraps(argument)
    async def call(*args, **kwargs):
        return await asyncio.to_thread(argument, *args, **kwargs)

    return call


@pytest.fixture(scope="session")
def loop():
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(100))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield loop
    loop.call_soon_threadsafe(loop.stop)


@pytest.fixture
def url(server, settings):
    return settings["UNSTALE_REDIS_URL"]


@pytest.fixture
def seen():
    """Observations, counted by kind and by `kind:cause`."""
    return Counter()


@pytest.fixture(params=["sync", "async"])
def new_cache(request, url, loop, seen):
    made, lock = [], threading.Lock()

    def observe(each):
        with lock:
            seen.update([each.kind, f"{each.kind}:{each.cause}"])

    def make(redis=url, **options):
        options = {"source": "bank", "observer": observe} | options
        if request.param == "sync":
            made.append(Cache(redis, **options))
        else:
            made.append(Blocking(AsyncCache(redis, **options), loop))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def cache(new_cache):
    return new_cache()


@pytest.fixture
def beat(url):
    """Moves a source's watermark to now, as a worker that has applied everything would."""
    store = Store(url, Layout())

    def move(source="bank", settle_ms=250, ago_ms=0):
        marks = {source: Watermark(store.now_ms() - ago_ms, settle_ms)}
        store.invalidate(last_pass=(store.checkpoint("topic", 0), Advance(watermarks=marks)))

    return move


@pytest.fixture
def load():
    """Returns 1, then 2, and so on. It first runs what `load.during` holds, once."""

    def loader():
        with lock:
            loader.calls = value = loader.calls + 1
        during, loader.during = loader.during, None
        if during:
            during()
        return value

    loader.calls, loader.during, lock = 0, None, threading.Lock()
    return loader
