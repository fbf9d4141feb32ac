"""The application of `bench.stall`. It has a process of its own, so that a release can run it.

It takes a `Plan` as JSON, and prints its `Record`.
"""

import asyncio
import json
import random
import sys
import time
from itertools import accumulate
from typing import Any, NamedTuple

import psycopg
import redis.asyncio

from unstale import AsyncCache, Limits, OverloadedError

KEYS, RATE, LOADS, QUERY_S = 3000, 300, 4, 0.06
PHASES = {"before": range(3), "during": range(3, 33), "after": range(33, 38)}
_QUERY = "SELECT name, pg_sleep(%s) FROM customer_ref WHERE customer_id = %s"
_SETTLE_MS = 250


class Plan(NamedTuple):
    redis_url: str
    database_url: str
    namespace: str
    first_customer: int
    options: dict[str, Any]


class Outcome(NamedTuple):
    second: int
    place: int
    """The hottest key has place 0."""
    took_s: float
    is_refused: bool


class Record(NamedTuple):
    outcomes: list[Outcome]
    loads: list[tuple[int, int]]
    """Each has the second in which it began, and the number of queries that were then running."""


class _Application:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._began, self.record = plan, 0.0, Record([], [])
        self._idle: list[Any] = []
        self._running = 0
        self._redis = redis.asyncio.Redis.from_url(plan.redis_url, socket_timeout=None)
        self._cache = AsyncCache(
            plan.redis_url,
            namespace=plan.namespace,
            source="bank",
            limits=Limits(loads=LOADS),
            **plan.options,
        )

    async def run(self) -> None:
        async def placeholders(keys: list[str]) -> dict[str, str]:
            return dict.fromkeys(keys, "new")

        await self._vouch()
        beats = asyncio.create_task(self._beat())
        for first in range(0, KEYS, 500):
            await self._cache.get_many([f"c:{n}" for n in range(first, first + 500)], placeholders)
        draw, due = random.Random(1), 0.0
        weights = list(accumulate(1 / n for n in range(1, KEYS + 1)))
        self._began = time.perf_counter()
        async with self._cache, asyncio.TaskGroup() as reads:
            while (due := due + draw.expovariate(RATE)) < PHASES["after"].stop:
                if due > self._now():
                    await asyncio.sleep(due - self._now())
                (place,) = draw.choices(range(KEYS), cum_weights=weights)
                reads.create_task(self._read(place, due))
        beats.cancel()

    def _now(self) -> float:
        return time.perf_counter() - self._began

    async def _beat(self) -> None:
        """Moves the watermark as a worker would, except during the stall."""
        while True:
            if not (self._began and int(self._now()) in PHASES["during"]):
                await self._vouch()
            await asyncio.sleep(0.25)

    async def _vouch(self) -> None:
        seconds, microseconds = await self._redis.time()
        at_ms = seconds * 1000 + microseconds // 1000 - _SETTLE_MS
        await self._redis.set(f"{self._plan.namespace}:v1:w:bank", f"{at_ms} {_SETTLE_MS}")

    async def _read(self, place: int, due: float) -> None:
        is_refused = False
        try:
            await self._cache.get(f"c:{place}", lambda: self._load(place))
        except OverloadedError:
            is_refused = True
        self.record.outcomes.append(Outcome(int(due), place, self._now() - due, is_refused))

    async def _load(self, place: int) -> str:
        """Opens a connection whenever none is idle, so that only the cache limits the queries."""
        self._running += 1
        self.record.loads.append((int(self._now()), self._running))
        if self._idle:
            database = self._idle.pop()
        else:
            url = self._plan.database_url
            database = await psycopg.AsyncConnection.connect(url, autocommit=True)
        rows = await database.execute(_QUERY, [QUERY_S, self._plan.first_customer + place])
        name, _ = await rows.fetchone()
        self._idle.append(database)
        self._running -= 1
        return str(name)


if __name__ == "__main__":
    application = _Application(Plan(*json.load(sys.stdin)))
    asyncio.run(application.run())
    json.dump(application.record, sys.stdout)
