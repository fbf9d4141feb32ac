"""Follows each source's rules and beats, to tell when changes may have been lost."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from unstale.events import Event
from unstale.rules.sweeps import Cover, Sweep
from unstale.store import stamps
from unstale.store.watermark import Watermark
from unstale.worker.batch import Batch

_FIELD = "beat:"


class Beat(NamedTuple):
    seq: int
    highest_ms: int
    settle_ms: int


def loss(last: Beat | None, beat: Beat, *, is_snapshot: bool) -> str | None:
    """Returns why some change before `beat` may not have been applied, or None if all were."""
    if last is None:
        return "first-beat"
    if is_snapshot:
        return "snapshot"
    if beat.seq > last.seq + 1:
        return "skipped-beat"
    if beat.seq <= last.seq and beat.highest_ms > last.highest_ms:
        return "restored-database"
    # The watermark would start to vouch for entries that a lagging loader left behind.
    return "longer-settle" if beat.settle_ms > last.settle_ms else None


class Announcements:
    """Remembers the templates that each source has announced, and so where its patterns may sweep.

    Any pattern may also sweep within `allowed`. This class passes over beats, as a reader must
    that keeps no checkpoint.
    """

    def __init__(self, covers: dict[str, set[Cover]], allowed: Set[Sweep]) -> None:
        self._covers, self._allowed = covers, allowed

    def sweepable(self, event: Event) -> Set[Sweep]:
        return self._allowed | self._templates(event.get("source") or "")

    def follow(self, event: Event, batch: Batch) -> str | None:
        """Takes note of the event. If that makes it widen the batch, it returns the reason."""
        if event.get("source") and event.get("covers"):
            self._covers[event["source"]] = Cover.all_in(event["covers"])
        return None

    def _templates(self, source: str) -> set[Sweep]:
        return {cover.sweep for cover in self._covers.get(source, ())}


class Continuity(Announcements):
    """Also follows the beats of one partition, and widens after a loss or for a changed rule.

    It runs ahead of the checkpoint, which catches up through the batches that it fills.
    """

    def __init__(
        self,
        checkpoint: Mapping[str, str],
        covers: dict[str, set[Cover]],
        settle_s: float,
        allowed: Set[Sweep] = frozenset(),
    ) -> None:
        super().__init__(covers, allowed)
        self._settle_ms = round(settle_s * 1000)
        self._beats = {
            field.removeprefix(_FIELD): Beat(*map(int, stored.split()))
            for field, stored in checkpoint.items()
            if field.startswith(_FIELD)
        }

    def follow(self, event: Event, batch: Batch) -> str | None:
        source, reason = event.get("source"), None
        if not source:
            return None
        if event.get("covers"):
            covers = Cover.all_in(event["covers"])
            if changed := covers - self._covers.get(source, set()):
                self._widen(batch, {each.sweep for each in changed})
                reason = "changed-rule"
            batch.covers[source] = self._covers[source] = covers
        if event.get("beat"):
            reason = self._follow_beat(source, event, batch) or reason
        return reason

    def widen_source(self, source: str, batch: Batch) -> None:
        """Adds all that the source's rules can name, which is anything while they are unknown."""
        if not (templates := self._templates(source)):
            batch.names.prefixes.add(stamps.EVERYTHING)
        self._widen(batch, templates)

    def _widen(self, batch: Batch, templates: Set[Sweep]) -> None:
        batch.names.widen(templates)
        # A rule that may name anything, as an outbox's may, has no template to sweep by.
        if stamps.EVERYTHING in batch.names.prefixes:
            batch.names.widen(self._allowed)

    def _follow_beat(self, source: str, event: Event, batch: Batch) -> str | None:
        beat = Beat(int(event["beat"]["seq"]), int(event["beat"]["ms"]), self._settle_ms)
        last, at_ms = self._beats.get(source), beat.highest_ms
        if reason := loss(last, beat, is_snapshot=event.get("op") == "r"):
            self.widen_source(source, batch)
        elif last and beat.seq <= last.seq:
            return None  # A connector repeats itself after a restart.
        if last and reason in (None, "longer-settle"):
            # Several sidecars may commit their readings of the clock out of order.
            beat = Beat(max(beat.seq, last.seq), max(at_ms, last.highest_ms), self._settle_ms)
        self._beats[source] = beat
        batch.checkpoint[_FIELD + source] = " ".join(map(str, beat))
        batch.watermarks[source] = Watermark(at_ms, self._settle_ms)
        return reason
