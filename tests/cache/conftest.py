"""Each test of `new_cache` runs twice: on `Cache`, and on `AsyncCache` driven from a thread."""

import asyncio
import functools
import os
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import redis
from click.testing import CliRunner

from unstale import AsyncCache, Cache
from unstale.cache import clock, scope, stored
from unstale.commands import main
from unstale.store.checkpoint import Advance
from unstale.store.client import Store
from unstale.store.layout import Layout
from unstale.store.watermark import Watermark


class Blocking:
    """Gives an `AsyncCache` the methods of `Cache`. Tasks and threads copy the caller's context."""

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
    """Counts observations by kind and by `kind:cause`."""
    return Counter()


@pytest.fixture(params=["sync", "async"])
def new_cache(request, url, loop, seen):
    made, lock = [], threading.Lock()

    def observe(each):
        with lock:
            seen.update([f"{each.kind}:{each.cause}", each.kind])

    def make(redis=url, **options):
        # The long budget and timeout keep a busy machine from turning a hit into a miss.
        options = {"source": "bank", "observer": observe, "budget": 60, "timeout": 30} | options
        options.setdefault("covered", ["*"])  # These tests stand in for the pipeline.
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
def age(url):
    """Makes entries, stamps, watermarks and open snapshots older, as waiting that long would.

    Redis's clock cannot be moved, so it moves their times back instead.
    """

    def earlier(stamp, by_us):
        return stamp and b"%016d%b" % (int(stamp[:16]) - by_us, stamp[16:])

    def move(seconds):
        by_us = clock.us(seconds)
        keys = raw.keys("unstale:v1:[ektpw]:*")
        values = defaultdict(lambda: None, {key.decode()[11:]: raw.get(key) for key in keys})
        for key in keys:
            if (value := values[key.decode()[11:]]) is None:
                continue
            own_key = key.decode().split(":", 4)[-1]
            if entry := stored.decode(value, own_key):
                stored.unseal(entry, values)
                entry.began_us -= by_us
                entry.loaded_to_us -= by_us
                entry.expires_us -= by_us
                entry.stamps = {name: earlier(its, by_us) for name, its in entry.stamps.items()}
                value = stored.encode(entry, own_key)
            elif key.startswith(b"unstale:v1:w:"):
                at_ms, settle_ms = value.split()
                value = b"%d %b" % (int(at_ms) - by_us // 1000, settle_ms)
            else:
                value = earlier(value, by_us)
            raw.set(key, value, keepttl=True, xx=True)
        snapshot = scope.current().snapshot
        while snapshot:
            snapshot.began_us -= by_us
            snapshot = snapshot.outer

    with redis.Redis.from_url(url) as raw:
        yield move


@pytest.fixture
def skip_ahead(monkeypatch):
    """Moves the library's monotonic clock forward."""

    def move(seconds):
        now_ns = clock._now_ns
        monkeypatch.setattr(clock, "_now_ns", lambda: now_ns() + seconds * 10**9)

    return move


@pytest.fixture
def unstale(settings, tmp_path, monkeypatch):
    """Runs the command in this process, which spares each call the start of Python."""
    monkeypatch.chdir(tmp_path)
    variables = {name: None for name in os.environ if name.startswith("UNSTALE_")} | settings

    def run(*arguments):
        done = CliRunner(env=variables).invoke(main, arguments, catch_exceptions=False)
        return SimpleNamespace(returncode=done.exit_code, stdout=done.stdout, stderr=done.stderr)

    return run


@pytest.fixture
def threads():
    with ThreadPoolExecutor(40) as pool:
        yield pool


@pytest.fixture
def slow(threads):
    """Gives a loader that runs until `slow.release()`."""
    may_finish = threading.Event()

    def loader():
        loader.started.append(1)
        may_finish.wait()
        return loader.make()

    loader.make = lambda: "slow"
    loader.started, loader.release = [], may_finish.set
    yield loader
    may_finish.set()


@pytest.fixture
def load():
    """Returns 1, then 2, and so on. It first runs `load.during`, once."""

    def loader():
        with lock:
            loader.calls = value = loader.calls + 1
        during, loader.during = loader.during, None
        if during:
            during()
        return value

    loader.calls, loader.during, lock = 0, None, threading.Lock()
    return loader
