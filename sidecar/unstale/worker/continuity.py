"""Follows each source's beats and rules, to tell when changes may have been lost. Pure."""

from collections.abc import Mapping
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
    """Why the changes before `beat` may not all have been applied."""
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


class Continuity:
    """It runs ahead of the checkpoint, which catches up through the batches that it fills."""

    def __init__(
        self, checkpoint: Mapping[str, str], covers: dict[str, set[Cover]], settle_s: float
    ) -> None:
        self._covers = covers
        self._settle_ms = round(settle_s * 1000)
        self._beats = {
            field.removeprefix(_FIELD): Beat(*map(int, stored.split()))
            for field, stored in checkpoint.items()
            if field.startswith(_FIELD)
        }

    def templates(self, source: str) -> set[Sweep]:
        return {cover.sweep for cover in self._covers.get(source, ())}

    def follow(self, event: Event, batch: Batch) -> str | None:
        """Adds what the event's beat and covers call for. Returns why, if that widens."""
        source, reason = event.get("source"), None
        if not source:
            return None
        if event.get("covers"):
            covers = Cover.all_in(event["covers"])
            if changed := covers - self._covers.get(source, set()):
                batch.names.widen(each.sweep for each in changed)
                reason = "changed-rule"
            batch.covers[source] = self._covers[source] = covers
        if event.get("beat"):
            reason = self._follow_beat(source, event, batch) or reason
        return reason

    def _follow_beat(self, source: str, event: Event, batch: Batch) -> str | None:
        beat = Beat(int(event["beat"]["seq"]), int(event["beat"]["ms"]), self._settle_ms)
        last, at_ms = self._beats.get(source), beat.highest_ms
        if reason := loss(last, beat, is_snapshot=event.get("op") == "r"):
            if templates := self.templates(source):
                batch.names.widen(templates)
            else:
                batch.names.prefixes.add(stamps.EVERYTHING)
        elif last and beat.seq <= last.seq:
            return None  # A connector repeats itself after a restart.
        if last and reason in (None, "longer-settle"):
            # Several sidecars may commit their readings of the clock out of order.
            beat = Beat(max(beat.seq, last.seq), max(at_ms, last.highest_ms), self._settle_ms)
        self._beats[source] = beat
        batch.checkpoint[_FIELD + source] = " ".join(map(str, beat))
        batch.watermarks[source] = Watermark(at_ms, self._settle_ms)
        return reason
