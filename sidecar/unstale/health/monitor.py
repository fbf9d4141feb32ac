"""Keeps asking each service how it is.

Each service has a thread of its own, so that one that hangs hides no other. Every question may
raise UnavailableError.
"""

import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from unstale.beat import BeatTable, Target
from unstale.connectors import Connector, plan
from unstale.connectors.plan import Deployed
from unstale.connectors.rest import Connect, RefusedError
from unstale.errors import UnavailableError, UnstaleError
from unstale.kafka.history import History
from unstale.store.client import Store

_INTERVAL_S = 1.0
_PATIENCE_S = 5.0
ABSENT = Deployed({}, "absent", [], [])


@dataclass
class RedisFacts:
    now_ms: int
    asked_at: float
    """This time is by our monotonic clock."""
    watermark_ages: Mapping[str, float | None]
    checkpoints: Mapping[int, Mapping[str, str]]
    gauges: Mapping[str, int]

    def age_s(self, time_ms: int, at: float) -> float:
        """Returns how old a time of Redis's clock was when our monotonic clock read `at`."""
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
    """Returns the offset at which each partition ends."""
    try:
        return {partition: span.stop for partition, span in history.retained().items()}
    except UnavailableError:
        history.close()
        raise


class Databases:
    """Asks each source's database for its last beat and the WAL that it retains."""

    def __init__(self, targets: Callable[[], set[Target]]) -> None:
        self._targets = targets
        self._tables: dict[Target, BeatTable] = {}

    def __call__(self) -> DatabaseFacts | None:
        """Returns None if no source has a database URL."""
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


def ask_connect(
    connect: Connect, topic: str, wanted: Mapping[str, Connector]
) -> dict[str, Deployed]:
    """Returns the connectors of the files, and all that write to the topic."""
    try:
        deployed = plan.observed(connect.everything())
    except RefusedError as error:
        raise connect.as_outage(error) from None
    return {name: each for name, each in deployed.items() if feeds(each, topic)} | {
        name: deployed.get(name, ABSENT._replace(config=each.config))
        for name, each in wanted.items()
    }


def feeds(deployed: Deployed, topic: str) -> bool:
    topics = [each.topic for each in Connector.without_file(deployed.config).transforms]
    return any(each == topic or "${" in each for each in topics)


@dataclass
class Answer:
    """Says how a service is. If it has neither facts nor an error, nobody watches the service."""

    facts: Any = None
    """These are the last facts that the service gave, even if it has failed since."""
    error: str | None = None
    failing_since: float | None = None
    """This time is by the wall clock."""


class _Probe:
    """Asks one service every second, and keeps its last answer."""

    def __init__(self, title: str, ask: Callable[[], object]) -> None:
        self._title, self._ask = title, ask
        self._answer = Answer()
        self._asking_since: float | None = None
        self.has_answered = threading.Event()

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._asking_since = since = time.monotonic()
            try:
                self._answer = Answer(self._ask())
            except UnstaleError as error:
                self._answer = self._failed(str(error), since)
            except Exception as error:  # Watching must never bring the sidecar down.
                problem = f"{self._title} gave an odd answer: {type(error).__name__}"
                self._answer = self._failed(problem, since)
            self._asking_since = None
            self.has_answered.set()
            stop.wait(_INTERVAL_S)

    @property
    def answer(self) -> Answer:
        since = self._asking_since
        if since and time.monotonic() - since >= _PATIENCE_S and not self._answer.error:
            return self._failed(f"{self._title} has not answered for {_PATIENCE_S:.0f} s", since)
        return self._answer

    def _failed(self, error: str, asked_at: float) -> Answer:
        began = time.time() - (time.monotonic() - asked_at)
        return Answer(self._answer.facts, error, self._answer.failing_since or began)


class Upstream(NamedTuple):
    """Gives the monitor Connect and the databases, which a lone worker does not watch."""

    connect: Connect
    wanted: Callable[[], Mapping[str, Connector]]
    targets: Callable[[], set[Target]]


class Monitor:
    def __init__(
        self,
        store: Store,
        history: History,
        sources: Callable[[], Collection[str]],
        upstream: Upstream | None,
    ) -> None:
        self.topic = topic = history.topic
        self.sources = sources
        ends = _Probe(f"Kafka at {history.servers}", lambda: ask_kafka(history))

        def ask_after_kafka() -> object:
            ends.has_answered.wait(_PATIENCE_S - 1)
            return ask_redis(store, topic, sources(), ends.answer.facts or [0])

        self._probes = {
            "topic": ends,
            "redis": _Probe(f"Redis at {store.address}", ask_after_kafka),
        }
        if upstream:
            connect, wanted, targets = upstream
            self._probes["database"] = _Probe("The database", Databases(targets))
            self._probes["connector"] = _Probe(
                f"Connect at {connect.address}", lambda: ask_connect(connect, topic, wanted())
            )

    def start(self, stop: threading.Event) -> None:
        for probe in self._probes.values():
            threading.Thread(target=probe.run, args=[stop], daemon=True).start()

    def await_answers(self) -> None:
        deadline = time.monotonic() + _PATIENCE_S + 0.2
        for probe in self._probes.values():
            probe.has_answered.wait(deadline - time.monotonic())

    def answers(self) -> dict[str, Answer]:
        """Returns the last answer of each hop's service, without asking any."""
        unwatched = {hop: Answer() for hop in ("database", "connector")}
        return unwatched | {hop: probe.answer for hop, probe in self._probes.items()}
