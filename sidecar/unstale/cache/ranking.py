"""Ranks loads by the reads that they will serve, so that a long queue favours the hottest keys."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Generic, TypeVar

from unstale.cache.clock import monotonic_us
from unstale.cache.read import KeyRequest

TOP_RANK = 7
_MOST_READS = 2**TOP_RANK
_PERIOD_US, _MOST_KEYS = 1_000_000, 20_000

T = TypeVar("T")


class Demand:
    """Counts each key's misses of the last second or two. Hits are not counted, and cost nothing.

    It has no lock: a race loses at most a few counts.
    """

    def __init__(self) -> None:
        self._older: dict[int, int] = {}
        self._newer: dict[int, int] = {}
        self._since_us = 0

    def rank(self, requests: Sequence[KeyRequest]) -> int:
        """Counts a miss of each key. Every doubling of their mean demand adds one to the rank."""
        age_us = monotonic_us() - self._since_us
        if age_us > _PERIOD_US or len(self._newer) > _MOST_KEYS:
            self._older, self._newer = self._newer if age_us < 2 * _PERIOD_US else {}, {}
            self._since_us += age_us
        reads = 0
        for request in requests:
            name = hash(request.key)
            self._newer[name] = misses = self._newer.get(name, 0) + 1
            misses += self._older.get(name, 0)
            reads += min(max(misses, request.reads_per_budget), _MOST_READS)
        return (reads // len(requests)).bit_length() - 1


class Line(Generic[T]):
    """Keeps waiters by rank, and within a rank in order of arrival."""

    def __init__(self) -> None:
        self._by_rank: list[OrderedDict[T, None]] = [OrderedDict() for _ in range(TOP_RANK + 1)]

    def __len__(self) -> int:
        return self.count_from(0)

    def count_from(self, rank: int) -> int:
        return sum(map(len, self._by_rank[rank:]))

    def add(self, waiter: T, rank: int) -> None:
        self._by_rank[rank][waiter] = None

    def discard(self, waiter: T, rank: int) -> bool:
        return self._by_rank[rank].pop(waiter, False) is None

    def first(self) -> T | None:
        return next((next(iter(each)) for each in reversed(self._by_rank) if each), None)
