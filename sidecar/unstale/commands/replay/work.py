"""Applies a stretch of a topic again. It only deletes and raises, so it is safe to repeat.

It leaves the checkpoint and the watermarks alone, and so passes over beats: they vouch for an
order of events that only the worker keeps.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from unstale import events
from unstale.commands.purge.work import finish
from unstale.errors import InputError
from unstale.events.raw.reader import Readers
from unstale.kafka.dead_letters import origin
from unstale.kafka.history import History, Record, Spans
from unstale.rules.sweeps import Sweep
from unstale.store import stamps
from unstale.store.client import Store
from unstale.store.names import Names
from unstale.transport.wire import Key
from unstale.worker.batch import Batch
from unstale.worker.janitor import find, rest_after

_MAX_SWEEPS = 10_000
_MAX_REASONS = 20
_MAX_REMEMBERED = 100_000
_EXAMPLES = 20


@dataclass(frozen=True)
class Stretch:
    spans: Spans
    cut_short: Sequence[int]
    """Partitions whose oldest record is later than the start that was asked for."""


def stretch(
    history: History, *, since_ms: int | None, offset: int | None, partition: int | None
) -> Stretch:
    """Up to the topic's present end. With neither a time nor an offset, all that it holds."""
    retained = history.retained()
    known = f"{history.topic} has partitions 0 to {max(retained)}"
    if partition is not None:
        if partition not in retained:
            raise InputError(f"--partition: there is no partition {partition}; {known}")
        retained = {partition: retained[partition]}
    if offset is not None:
        if len(retained) > 1:
            raise InputError(f"--offset needs --partition, since {known}")
        ((partition, span),) = retained.items()
        if offset > span.stop:
            raise InputError(f"--offset: partition {partition} ends at offset {span.stop}")
        spans = {partition: range(max(offset, span.start), span.stop)}
        return Stretch(spans, [partition] if offset < span.start else [])
    if since_ms is None:
        return Stretch(retained, [])
    since = history.since(retained, since_ms)
    # Only a record from before the time would prove that the deleted ones were from before it too.
    return Stretch(since, [each for each in since if 0 < retained[each].start == since[each].start])


@dataclass
class Tally:
    records: int = 0
    events: int = 0
    """Those that name something."""
    bad: dict[str, int] = field(default_factory=dict)
    """Records that are not events, by reason."""
    sweeps: int = 0
    keys: int = 0
    """Plain keys that were deleted, or would be."""
    keys_is_exact: bool = True
    """A dry run remembers only so many keys, and may count the later ones twice."""
    examples: list[str] = field(default_factory=list)


class Replay:
    def __init__(
        self,
        store: Store,
        readers: Readers,
        *,
        are_dead_letters: bool,
        bad_records_invalidate: bool,
        dry_run: bool,
        on_progress: Callable[[Tally], None],
    ) -> None:
        self._store, self._readers, self._on_progress = store, readers, on_progress
        self._are_dead_letters = are_dead_letters
        self._bad_records_invalidate, self._dry_run = bad_records_invalidate, dry_run
        self._templates = {
            source: {cover.sweep for cover in covers} for source, covers in store.covers().items()
        }
        self._tally = Tally()
        self._sweeps: set[Sweep] = set()
        self._previewed: set[int] = set()

    def run(self, pages: Iterable[Sequence[Record]]) -> Tally:
        for records in pages:
            names = self._names_in(records)
            # One scan serves many sweeps. Put on record in Redis, they would wait for a worker.
            self._sweeps |= names.sweeps
            names.sweeps = set()
            self._delete(names)
            if len(self._sweeps) >= _MAX_SWEEPS:
                self._sweep()
            self._on_progress(self._tally)
        self._sweep()
        return self._tally

    def _names_in(self, records: Sequence[Record]) -> Names:
        batch, tally = Batch(), self._tally
        tally.records += len(records)
        for record in records:
            topic = origin(record) if self._are_dead_letters else record.topic
            try:
                event = self._readers.read(topic, record.partition, record.key, record.value)
            except events.BadEventError as error:
                is_listed = str(error) in tally.bad or len(tally.bad) < _MAX_REASONS
                reason = str(error) if is_listed else "other reasons"
                tally.bad[reason] = tally.bad.get(reason, 0) + 1
                if self._bad_records_invalidate:
                    batch.names.prefixes.add(stamps.EVERYTHING)
                continue
            batch.add(event, self._sweepable)
            tally.events += any(map(event.get, (*events.NAMING, "sweeps")))
            if event.get("source") and event.get("covers"):
                self._templates[event["source"]] = Sweep.all_in(event["covers"])
        return batch.names

    def _sweepable(self, event: events.Event) -> set[Sweep]:
        allowed = self._readers.intake.allowed
        return allowed | self._templates.get(event.get("source") or "", set())

    def _sweep(self) -> None:
        sweeps, self._sweeps = self._sweeps, set()
        self._tally.sweeps += len(sweeps)
        started = time.monotonic()
        for tag_sets, keys in find(self._store, sweeps) if sweeps else ():
            self._delete(Names(), list(tag_sets), list(keys))
            self._on_progress(self._tally)
            rest_after(started)
            started = time.monotonic()

    def _delete(self, names: Names, tag_sets: Sequence[Key] = (), keys: Sequence[Key] = ()) -> None:
        if self._dry_run:
            named = [self._store.layout.tag_prefix + tag for tag in names.tags]
            self._preview([*tag_sets, *named], [*keys, *names.keys])
            return
        if names or tag_sets or keys:
            work = self._store.invalidate(names, found=(tag_sets, keys))
            for deleted in finish(self._store, work):
                self._tally.keys += deleted
                self._on_progress(self._tally)

    def _preview(self, tag_sets: Iterable[Key], keys: Iterable[Key]) -> None:
        tally = self._tally
        for key in self._store.preview(tag_sets, keys):
            if hash(key) in self._previewed:
                continue
            tally.keys += 1
            if len(tally.examples) < _EXAMPLES:
                tally.examples.append(key.decode(errors="backslashreplace"))
            if len(self._previewed) < _MAX_REMEMBERED:
                self._previewed.add(hash(key))
            else:
                tally.keys_is_exact = False
