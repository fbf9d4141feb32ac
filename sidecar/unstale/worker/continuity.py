"""Follows each source's rules and beats, to tell when changes may have been lost."""

from collections.abc import Callable, Mapping, Set
from typing import NamedTuple

from unstale.events import Event
from unstale.rules.sweeps import Cover, Sweep
from unstale.store import stamps
from unstale.store.capture import BeatLog
from unstale.store.checkpoint import FOREIGN, foreign_beats
from unstale.store.watermark import Watermark
from unstale.worker.batch import Batch
from unstale.worker.known_covers import KnownCovers

_FIELD = "beat:"
_FOREIGN_FOR_MS = 10_000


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
    """Also follows the beats of one partition, and widens after a loss or a change of rules.

    It runs ahead of the checkpoint, which catches up through the batches that it fills.
    """

    def __init__(
        self,
        checkpoint: Mapping[str, str],
        covers: dict[str, set[Cover]],
        settle_s: float,
        allowed: Set[Sweep] = frozenset(),
        log_of: Callable[[str], BeatLog] = lambda _: BeatLog(),
    ) -> None:
        """`log_of` must give a source's log as it was after the event that is being followed."""
        super().__init__(covers, allowed)
        self._known = KnownCovers(covers, checkpoint)
        self._log_of = log_of
        self._foreign_at_ms = foreign_beats(checkpoint)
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
        if event.get("beat") and self._is_foreign(source, event, batch):
            if event.get("op") != "r":
                return None
            # If it is our own database's after all, no later beat need show the loss.
            self.widen_source(source, batch)
            return "snapshot"
        if event.get("covers"):
            if changed := self._known.learn(source, event["covers"], batch):
                self._widen(batch, changed)
                reason = "changed-rule"
        elif (digest := event.get("covers_digest")) and digest != self._known.digest(source):
            # The list comes within ten seconds. The first beat that is then followed shows a gap.
            return None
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

    def _beat_in(self, event: Event) -> Beat:
        return Beat(int(event["beat"]["seq"]), int(event["beat"]["ms"]), self._settle_ms)

    def _is_foreign(self, source: str, event: Event, batch: Batch) -> bool:
        """Says whether a beat seems to come from another database that has the source's name.

        Such a beat is neither in the log nor next in line. If it is passed over by mistake, the
        next one of our own shows the gap.
        """
        beat, log = self._beat_in(event), self._log_of(source)
        last_ms = self._foreign_at_ms.get(source, 0)
        is_logged = log.has(beat.seq, beat.highest_ms)
        reason = loss(self._beats.get(source), beat, is_snapshot=event.get("op") == "r")
        is_suspect = log.reaches_back_to(beat.highest_ms) or (last_ms and log.newest_ms)
        is_out_of_line = is_suspect and not is_logged and reason not in (None, "longer-settle")
        if is_foreign := bool(is_out_of_line or log.has_two_databases):
            at_ms = log.newest_ms
        else:
            is_over = not log.newest_ms or abs(log.newest_ms - last_ms) > _FOREIGN_FOR_MS
            at_ms = 0 if is_over else last_ms
        if at_ms != last_ms:
            self._foreign_at_ms[source] = at_ms
            batch.checkpoint[FOREIGN + source] = str(at_ms)
        return is_foreign

    def _may_vouch(self, source: str, beat: Beat) -> bool:
        """A beat that is not in the log vouches only where none of our own could."""
        log = self._log_of(source)
        is_doubted = log.was_kept_at(beat.highest_ms) or self._foreign_at_ms.get(source)
        return log.has(beat.seq, beat.highest_ms) or not is_doubted

    def _follow_beat(self, source: str, event: Event, batch: Batch) -> str | None:
        beat = self._beat_in(event)
        may_vouch = self._may_vouch(source, beat)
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
        if may_vouch:
            batch.watermarks[source] = Watermark(at_ms, self._settle_ms)
        return reason
