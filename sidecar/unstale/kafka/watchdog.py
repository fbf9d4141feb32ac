"""Tells a consumer that has stalled from one that rightly has nothing to do."""

from collections.abc import Collection, Set
from contextlib import suppress
from typing import Any, NamedTuple

from kafka import OffsetSpec, TopicPartition, errors

from unstale.kafka import patches

LOOK_S = 15.0
"""The watchdog looks this often. A rebalance waits for a dead member under half as long."""
REASONS = ("no-assignment", "no-owner", "no-records")
_ASK_MS = 1000


class Stall(NamedTuple):
    reason: str
    why: str


class Watchdog:
    """Watches a consumer from one rebalance to the next. It reports what two looks in a row find.

    It asks Kafka through the admin client, since a stalled consumer's own answers prove nothing.
    """

    def __init__(self, consumer: Any, admin: Any, group: str, topics: Collection[str]) -> None:
        self._consumer, self._admin, self._group, self._topics = consumer, admin, group, topics
        self._waited_s = 0.0
        self._suspected: set[Stall] = set()
        self._positions: dict[TopicPartition, int | None] = {}

    def check(
        self, waited_s: float, assigned: Set[tuple[str, int]] | None, reading: Set[tuple[str, int]]
    ) -> Stall | None:
        """Its clock is the time that polls have waited, so a busy worker is never suspected."""
        self._waited_s += waited_s
        if self._waited_s < LOOK_S:
            return None
        earlier, self._suspected, self._waited_s = self._suspected, set(), 0.0
        # A new consumer would not mend a Kafka that cannot answer, and would stop other partitions.
        with suppress(errors.KafkaError):
            if assigned is None:
                why = f"the group {self._group} has not given this worker its share"
                self._suspected = {Stall("no-assignment", why)}
            else:
                self._suspected = self._unfetched(reading) if assigned else self._unowned()
        return min(earlier & self._suspected, default=None)

    def _unfetched(self, reading: Set[tuple[str, int]]) -> set[Stall]:
        earlier, partitions = self._positions, [TopicPartition(*each) for each in reading]
        self._positions = {each: patches.position(self._consumer, each) for each in partitions}
        unmoved = {each: at or 0 for each, at in self._positions.items() & earlier.items()}
        ends = self._admin.list_partition_offsets(
            dict.fromkeys(unmoved, OffsetSpec.LATEST), timeout_ms=_ASK_MS
        )
        return {
            Stall("no-records", f"{_named(*each)} has records from offset {at}, and none arrives")
            for each, at in unmoved.items()
            if ends[each].offset > at
        }

    def _unowned(self) -> set[Stall]:
        """A worker without a partition is a spare only if each of them has another owner."""
        group = self._admin.describe_groups([self._group])[self._group]
        if group["error"]:
            return set()
        owned = {
            (each["topic"], number)
            for member in group["members"]
            if isinstance(share := member["member_assignment"], dict)
            for each in share["assigned_partitions"]
            for number in each["partitions"]
        }
        existing = {
            (topic["name"], each["partition_index"])
            for topic in self._admin.describe_topics(list(self._topics))
            for each in topic["partitions"]
        }
        return {
            Stall("no-owner", f"no member of the group {self._group} has {_named(*each)}")
            for each in existing - owned
        }


def _named(topic: str, number: int) -> str:
    return f"partition {number} of {topic}"
