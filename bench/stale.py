"""Reads that miss a commit older than the budget: after a forced race, and while Connect stalls.

Both pipelines run at once, and each contender has rows of its own, so all meet the same stall.
"""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from bench import libraries
from bench.libraries import Function
from bench.pipelines import OURS_TAG, USUAL_KEY
from bench.results import Chart, Result, Target
from bench.rig import CUSTOMERS, Rig
from stack import StackError, progress
from unstale import Cache, Limits

_ROWS, _BUDGET_S, _STALL_S, _LOOKS = 100, 2.0, 10.0, 16
_OURS, _LOCAL = "unstale", "unstale, local"

Readers = Mapping[str, tuple[Function, range]]


class _Loader:
    def __init__(self, rig: Rig) -> None:
        self._database = rig.database
        self.before_returning: Callable[[], object] = lambda: None

    def load(self, customer: int) -> str:
        query = "SELECT name FROM customer_ref WHERE customer_id = %s"
        (name,) = self._database.execute(query, [customer]).fetchone()
        self.before_returning()
        return str(name)


def measure(rig: Rig) -> Iterator[Result]:
    rig.redis.flushall()
    loader = _Loader(rig)
    with OURS_TAG.running(rig), USUAL_KEY.running(rig), _readers(rig, loader.load) as readers:
        counts = {
            f"Stale reads of {_ROWS} after the forced race": _race(rig, readers, loader),
            f"Stale reads of {_ROWS * _LOOKS:,} in a {_STALL_S:.0f} s stall": _stall(rig, readers),
        }
    for title, stale in counts.items():
        yield Chart(title, "reads", {name: [stale[name]] for name in readers})
        yield Target(title, stale[_OURS] + stale[_LOCAL], at_most=0)


@contextmanager
def _readers(rig: Rig, load: Function) -> Iterator[Readers]:
    async def load_async(customer: int) -> object:
        return await asyncio.to_thread(load, customer)

    def with_cashews(*, is_local: bool) -> Function:
        async def read(customer: int) -> object:
            return await cached(customer)

        cached = libraries.with_cashews(url, load_async, is_local=is_local)
        return lambda customer: asyncio.run_coroutine_threadsafe(read(customer), loop).result()

    loop, url = asyncio.new_event_loop(), rig.redis_url
    new_cache = partial(Cache, url, source="bank", budget=_BUDGET_S, limits=Limits(loads=_ROWS))
    client_side = libraries.client_side(url)
    loop.set_default_executor(ThreadPoolExecutor(_ROWS))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    with new_cache() as cache, new_cache(local=_ROWS) as local:
        functions = {
            "GET and SET, usual pipeline": libraries.by_hand(rig.redis, load),
            "dogpile.cache, usual pipeline": libraries.with_dogpile(rig.redis_url, load),
            "cashews, usual pipeline": with_cashews(is_local=False),
            "cashews, client-side, usual pipeline": with_cashews(is_local=True),
            "redis-py, client-side, usual pipeline": libraries.by_hand(client_side, load),
            _OURS: libraries.with_unstale(cache, load),
            _LOCAL: libraries.with_unstale(local, load),
        }
        yield {
            name: (function, CUSTOMERS[place * _ROWS : (place + 1) * _ROWS])
            for place, (name, function) in enumerate(functions.items())
        }
    loop.call_soon_threadsafe(loop.stop)


def _race(rig: Rig, readers: Readers, loader: _Loader) -> Counter[str]:
    """Each load reads its row, and returns only after a commit and its invalidation."""
    stale: Counter[str] = Counter()
    meeting = threading.Barrier(_ROWS + 1, timeout=30)
    for name, (read, customers) in readers.items():
        loader.before_returning = lambda: (meeting.wait(), meeting.wait())
        with ThreadPoolExecutor(_ROWS) as pool:
            loads = pool.map(read, customers)
            meeting.wait()
            latest = rig.rename(customers)
            time.sleep(1)
            loader.before_returning = lambda: None
            meeting.wait()
            list(loads)
        time.sleep(_BUDGET_S)
        stale[name] = sum(read(each) != latest for each in customers)
    return stale


def _stall(rig: Rig, readers: Readers) -> Counter[str]:
    stale: Counter[str] = Counter()
    everyone = CUSTOMERS[: _ROWS * len(readers)]
    latest = rig.rename(everyone)  # It clears what the race left.
    time.sleep(_BUDGET_S)
    for name, (read, customers) in readers.items():
        if set(map(read, [*customers, *customers])) != {latest}:  # A hit makes a local copy.
            if "client-side" not in name:
                raise StackError(f"'{name}' is stale with no fault, so its counts mean nothing.")
            progress(f"  '{name}' is stale even before the stall")
    with rig.stack.frozen("connect"):
        latest, began = rig.rename(everyone), time.monotonic()
        for look in range(_LOOKS):
            due = began + _BUDGET_S + look * (_STALL_S - _BUDGET_S) / _LOOKS
            time.sleep(max(due - time.monotonic(), 0))
            for name, (read, customers) in readers.items():
                stale[name] += sum(read(each) != latest for each in customers)
        time.sleep(max(began + _STALL_S - time.monotonic(), 0))
    return stale
