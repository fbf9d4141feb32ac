"""What each service says. Any question may raise UnavailableError."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from unstale.beat.table import BeatTable, Target
from unstale.connectors import plan
from unstale.connectors.document import Connector
from unstale.connectors.plan import Held
from unstale.connectors.rest import Connect, RefusedError
from unstale.errors import UnavailableError
from unstale.kafka.history import History
from unstale.store.client import Store

ABSENT = Held({}, "absent", [], [])


@dataclass
class RedisFacts:
    now_ms: int
    asked_at: float
    """By our monotonic clock."""
    watermark_ages: Mapping[str, float | None]
    checkpoints: Mapping[int, Mapping[str, str]]
    gauges: Mapping[str, int]

    def age_s(self, time_ms: int, at: float) -> float:
        return (self.now_ms - time_ms) / 1000 + at - self.asked_at


@dataclass
class DatabaseFacts:
    asked_at: float
    beats_ms: dict[str, int] = field(default_factory=dict)
    retained_wal: dict[str, int] = field(default_factory=dict)


def ask_redis(
    store: Store, topic: str, sources: Collection[str], partitions: Collection[int]
) -> RedisFacts:
    ages = store.watermark_ages(sources or store.covers())
    checkpoints = {each: store.checkpoint(topic, each).fields for each in partitions}
    return RedisFacts(store.now_ms(), time.monotonic(), ages, checkpoints, store.gauges())


def ask_kafka(history: History) -> dict[int, int]:
    """Where each partition ends."""
    try:
        return {partition: span.stop for partition, span in history.retained().items()}
    except UnavailableError:
        history.close()
        raise


class Databases:
    def __init__(self, targets: Callable[[], set[Target]]) -> None:
        self._targets = targets
        self._tables: dict[Target, BeatTable] = {}

    def __call__(self) -> DatabaseFacts | None:
        """None if no source has a database URL."""
        targets = self._targets()
        for gone in self._tables.keys() - targets:
            self._tables.pop(gone).close()
        self._tables |= {new: BeatTable(new) for new in targets - self._tables.keys()}
        facts = DatabaseFacts(time.monotonic())
        for table in self._tables.values():
            facts.beats_ms |= table.last_beats()
            facts.retained_wal |= table.retained_wal()
        # A source without its row has never beaten.
        facts.beats_ms = {each.source: 0 for each in targets if each.source} | facts.beats_ms
        return facts if targets else None


def ask_connect(connect: Connect, topic: str, wanted: Mapping[str, Connector]) -> dict[str, Held]:
    """The connectors of the files, and all that write to the topic."""
    try:
        held = plan.observed(connect.everything())
    except RefusedError as error:
        raise connect.as_outage(error) from None
    return {name: each for name, each in held.items() if feeds(each, topic)} | {
        name: held.get(name, ABSENT._replace(config=each.config)) for name, each in wanted.items()
    }


def feeds(held: Held, topic: str) -> bool:
    transforms = Connector(Path(), "", held.config, None).transforms
    topics = [each.get("topic", "cache-invalidation") for each in transforms]
    return any(each == topic or "${" in each for each in topics)
