"""Keeps asking each service, on a thread of its own, so that one that hangs hides no other."""

import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from unstale.beat.table import Target
from unstale.connectors.document import Connector
from unstale.connectors.rest import Connect
from unstale.errors import UnstaleError
from unstale.health import facts
from unstale.kafka.history import History
from unstale.store.client import Store

_INTERVAL_S = 1.0
_PATIENCE_S = 5.0


@dataclass
class Answer:
    """With neither facts nor an error, the service is not watched."""

    facts: Any = None
    """The last that it gave, even if it has failed since."""
    error: str | None = None
    failing_since: float | None = None
    """By the wall clock."""


class _Probe:
    def __init__(self, title: str, ask: Callable[[], object]) -> None:
        self._title, self._ask = title, ask
        self._answer = Answer()
        self._asking_since: float | None = None
        self.has_answered = threading.Event()

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._asking_since = time.monotonic()
            try:
                self._answer = Answer(self._ask())
            except UnstaleError as error:
                self._answer = self._failed(str(error))
            except Exception as error:  # Watching must never bring the sidecar down.
                self._answer = self._failed(
                    f"{self._title} gave an odd answer: {type(error).__name__}"
                )
            self._asking_since = None
            self.has_answered.set()
            stop.wait(_INTERVAL_S)

    @property
    def answer(self) -> Answer:
        since = self._asking_since
        if since and time.monotonic() - since >= _PATIENCE_S and not self._answer.error:
            return self._failed(f"{self._title} has not answered for {_PATIENCE_S:.0f} s", since)
        return self._answer

    def _failed(self, error: str, asked: float | None = None) -> Answer:
        began = time.time() - (time.monotonic() - (asked or self._asking_since or time.monotonic()))
        return Answer(self._answer.facts, error, self._answer.failing_since or began)


class Upstream(NamedTuple):
    """What a lone worker does not watch."""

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
        ends = _Probe(f"Kafka at {history.servers}", lambda: facts.ask_kafka(history))

        def ask_redis() -> object:
            ends.has_answered.wait(_PATIENCE_S - 1)
            return facts.ask_redis(store, topic, sources(), ends.answer.facts or [0])

        self._probes = {"topic": ends, "redis": _Probe(f"Redis at {store.address}", ask_redis)}
        if upstream:
            connect, wanted, targets = upstream
            self._probes["database"] = _Probe("The database", facts.Databases(targets))
            self._probes["connector"] = _Probe(
                f"Connect at {connect.address}", lambda: facts.ask_connect(connect, topic, wanted())
            )

    def start(self, stop: threading.Event) -> None:
        for probe in self._probes.values():
            threading.Thread(target=probe.run, args=[stop], daemon=True).start()

    def await_answers(self) -> None:
        deadline = time.monotonic() + _PATIENCE_S + 0.2
        for probe in self._probes.values():
            probe.has_answered.wait(deadline - time.monotonic())

    def answers(self) -> dict[str, Answer]:
        unwatched = {hop: Answer() for hop in ("database", "connector")}
        return unwatched | {hop: probe.answer for hop, probe in self._probes.items()}
