"""What the promise costs: in Redis, while idle, and in misses."""

import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import psutil

from bench import libraries, reads
from bench.libraries import Function
from bench.pipelines import OURS_TAG, USUAL_KEY, Pipeline
from bench.results import Chart, Result, Target, alternate, chart
from bench.rig import CUSTOMERS, Rig, arrivals
from unstale import Cache

_ENTRIES = CUSTOMERS[:20_000]
_IDLE_S = 10
_HOT, _READS, _READ_RATE, _READS_PER_COMMIT = CUSTOMERS[:200], 10_000, 2000, 100


class _Entry(NamedTuple):
    size: float
    miss_us: float
    hit_us: float


def measure(rig: Rig) -> Iterator[Result]:
    ways: dict[str, Callable[[Function], Function]] = {
        "GET and SET": partial(libraries.by_hand, rig.redis),
        "dogpile.cache": partial(libraries.with_dogpile, rig.redis_url),
        "unstale, with one tag": lambda load: libraries.with_unstale(reads.vouched(rig), load),
    }
    entries = alternate({name: partial(_entry, rig, way) for name, way in ways.items()})
    yield chart("Redis's memory for an entry", "bytes", entries, lambda run: run.size)
    size = max(run.size for run in entries["unstale, with one tag"])
    yield Target("Redis's memory for an entry, in bytes", size, at_most=500)
    yield chart("Redis's CPU for a miss", "µs", entries, lambda run: run.miss_us)
    yield chart("Redis's CPU for a hit", "µs", entries, lambda run: run.hit_us)

    idle = {"Usual": _idle(rig, USUAL_KEY), "unstale": _idle(rig, OURS_TAG)}
    yield chart("Connect's CPU while idle", "% of a core", idle, lambda run: run["connect"])
    ours = {"unstale": idle["unstale"]}
    yield chart("The sidecar's CPU while idle", "% of a core", ours, lambda run: run["sidecar"])
    yield chart("WAL while idle", "MB a day", idle, lambda run: run["wal"])

    settles = {f"unstale, settle {each}": partial(_misses, rig, each) for each in ("0", "0.25")}
    yield Chart("Misses, with a commit for every 100 reads", "% of reads", alternate(settles))


def _entry(rig: Rig, way: Callable[[Function], Function]) -> _Entry:
    def cpu_us() -> float:
        info = server.info("cpu")
        return float(info["used_cpu_sys"] + info["used_cpu_user"]) * 1e6

    def read_all() -> float:
        before = cpu_us()
        list(map(read, _ENTRIES))
        return (cpu_us() - before) / len(_ENTRIES)

    server = rig.redis
    server.flushall()
    read, empty = way(lambda customer: reads.VALUE), server.info("memory")["used_memory"]
    miss_us, hit_us = read_all(), read_all()
    return _Entry((server.info("memory")["used_memory"] - empty) / len(_ENTRIES), miss_us, hit_us)


def _idle(rig: Rig, pipeline: Pipeline) -> list[dict[str, float]]:
    """One connector and no commit but the beats."""

    def wal_mb() -> float:
        query = "SELECT pg_current_wal_insert_lsn() - '0/0'"
        return float(rig.database.execute(query).fetchone()[0]) / 1e6

    def sample() -> dict[str, float]:
        before, _ = wal_mb(), [each.cpu_percent() for each in processes.values()]
        time.sleep(_IDLE_S)
        shares = {name: each.cpu_percent() for name, each in processes.items()}
        return shares | {"wal": (wal_mb() - before) * 86_400 / _IDLE_S}

    rig.redis.flushall()
    with pipeline.running(rig) as sidecar:
        processes = {"connect": rig.stack.process("connect")}
        if sidecar:
            processes["sidecar"] = psutil.Process(sidecar.process.pid)
        return [sample() for _ in range(4)][1:]


def _misses(rig: Rig, settle: str) -> float:
    kinds: Counter[str] = Counter()
    choose = random.Random(1).choice
    rig.redis.flushall()
    with (
        OURS_TAG.running(rig, UNSTALE_SETTLE=settle),
        Cache(rig.redis_url, source="bank", observer=lambda o: kinds.update([o.kind])) as cache,
    ):
        read = libraries.with_unstale(cache, lambda customer: reads.VALUE)
        list(map(read, _HOT))
        kinds.clear()
        for number, _ in enumerate(islice(arrivals(_READ_RATE), _READS)):
            read(choose(_HOT))
            if number % _READS_PER_COMMIT == 0:
                rig.rename(range(customer := choose(_HOT), customer + 1))
    return 100 * kinds["miss"] / _READS
