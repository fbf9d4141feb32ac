"""Stages one race or one lost change on a quiet row, for a guarded entry and a control at once.

The workers sweep the plain control's keys when a table changes. This control hears only the events
that name its key, as the usual delete-on-change consumer would, so it shows that a fault bites.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from faults import BUDGET_S, model, require
from faults.clients.calls import Kind
from faults.clients.sql import Connections, Value
from faults.clients.writers import commit
from faults.history import NONE, Read, Write
from faults.rig import Rig
from unstale import Cache


class Twins:
    def __init__(self, rig: Rig, row: int, cache: Cache, events: Any) -> None:
        self.row, self.cache, self.tags = row, cache, [model.tag(row)]
        self.renumbered_by = 0
        """The checker knows only versions that rise, so one that falls back gets a new number."""
        self._rig, self._events = rig, events
        self._control: Value | None = None
        self._changed_at = 0.0

    def fill(self, after_query: Callable[[], object] = lambda: None) -> None:
        """Both twins store the result of one load."""

        def load() -> Value:
            value = self._load()
            after_query()
            return value

        value = self._read(load)
        self._hear_events()
        self._control = value

    def change(self) -> None:
        port = self._rig.pipeline.database.primary
        require(commit(Connections(), port, self.row, self._rig.recorder), "a commit failed")
        self._changed_at = time.monotonic()

    @contextmanager
    def changing_to(self, version: int) -> Iterator[None]:
        """Tells the checker of a change that the block makes in its own way."""
        began = time.monotonic_ns()
        yield
        self._rig.recorder.add(Write(self.row, version, began, time.monotonic_ns()))
        self._changed_at = time.monotonic()

    def compare(self) -> None:
        """Reads both, once the budget and the watermark have passed the change."""
        time.sleep(max(0, self._changed_at + 1.1 * BUDGET_S - time.monotonic()))
        self._rig.await_watermarks()
        self._read(self._load)
        self._hear_events()
        now, value = time.monotonic_ns(), self._control or self._load()
        self._rig.control_recorder.add(Read(self.row, Kind.WITNESS, now, now, NONE, *value))
        require(value[1] < self._load()[1], "its control did not go stale")

    def _read(self, load: Callable[[], Value]) -> Value:
        began = time.monotonic_ns()
        value = self.cache.get(f"twin:{self.row}", load, tags=self.tags)
        ended = time.monotonic_ns()
        self._rig.recorder.add(Read(self.row, Kind.WITNESS, began, ended, NONE, *value))
        return value

    def _load(self) -> Value:
        began = time.monotonic_ns()
        version = self._rig.pipeline.ask(model.select_version(self.row))
        return [self.row, version + self.renumbered_by, began]

    def _hear_events(self) -> None:
        ((where, end),) = self._events.end_offsets(list(self._events.assignment())).items()
        named = f'"{model.key(self.row)}"'.encode()
        while self._events.position(where) < end:
            if any(named in (each.value or b"") for each in self._events.poll(100).get(where, ())):
                self._control = None


@contextmanager
def twins(rig: Rig, unused_rows: Iterator[int]) -> Iterator[Twins]:
    """Their row is in the first source's table."""
    source, (row, *_) = model.SOURCES[0], [next(unused_rows) for _ in model.SOURCES]
    with ExitStack() as opened:
        events = opened.enter_context(rig.topic.reader(source.partition))
        events.seek_to_end()
        events.position(*events.assignment())
        cache = Cache(rig.redis.url, source=source.name, budget=BUDGET_S, timeout=30)
        yield Twins(rig, row, opened.enter_context(cache), events)
