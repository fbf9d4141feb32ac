"""How soon a local copy follows Redis, and whether it stays local while other keys miss."""

import time
from collections.abc import Iterator
from itertools import count

from bench.reads import VALUE, vouched
from bench.results import Chart, Result, Target, percentile
from bench.rig import Rig
from unstale import Observation

_ROUNDS, _PAUSE_S = 1000, 0.0001


def measure(rig: Rig) -> Iterator[Result]:
    def is_local() -> bool:
        cache.get("balance:1", VALUE.copy, tags=["acct:1"])
        return seen[-1].cause == "local"

    def await_local(wanted: bool) -> float:
        """Returns when the first read began that was served so. It reads as a busy server would."""
        while True:
            began = time.perf_counter()
            if is_local() is wanted:
                return began
            time.sleep(_PAUSE_S)

    rig.redis.flushall()
    seen: list[Observation] = []
    delays_ms, stayed, others = [], 0, count(2)
    with vouched(rig, local=1000, observer=seen.append) as cache:
        for _ in range(_ROUNDS):
            await_local(True)
            cache.get(f"balance:{next(others)}", VALUE.copy, tags=["acct:1"])
            stayed += is_local()
            sent = time.perf_counter()
            rig.redis.unlink("unstale:v1:t:acct:1")
            delays_ms.append((await_local(False) - sent) * 1000)
    ranks = {f"unstale, p{rank}": [percentile(delays_ms, rank)] for rank in (50, 99)}
    yield Chart("From sending a stamp's deletion to the copy's end", "ms", ranks)
    yield Target("A local copy follows Redis, p99 in ms", percentile(delays_ms, 99), at_most=5)
    yield Target("The share of reads that stay local after a miss", stayed / _ROUNDS, at_least=0.99)
