"""From events to Redis, for every source: merging names, making a pass, and telling of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import structlog

from unstale.errors import UnstaleError
from unstale.events import BadEventError, Event
from unstale.events.intake import Intake
from unstale.rules.spelling import Unknown
from unstale.rules.sweeps import Sweep
from unstale.store import stamps
from unstale.store.checkpoint import LastPass
from unstale.store.client import Store
from unstale.store.key_by_key import Tally
from unstale.worker import decisions, metrics
from unstale.worker.batch import Batch

_log = structlog.get_logger()
_REASONS = {reason.value for reason in Unknown}

Place = Mapping[str, object]
"""Where an event came from, for the log."""


@dataclass(frozen=True)
class Passes:
    """For one thread. A source gives each batch a pass at once, and the last after `settle_s`."""

    store: Store
    intake: Intake
    settle_s: float
    wake_janitor: Callable[[], None] = lambda: None
    dead_letters_invalidate: bool = True
    logged_share: float = 0.0

    def add(
        self,
        batch: Batch,
        event: Event,
        place: Place,
        sweepable: Callable[[Event], set[Sweep]] | None = None,
    ) -> None:
        batch.add(event, sweepable or (lambda _: self.intake.allowed))
        batch.events += 1
        if reason := event.get("widened"):
            # Anyone may publish an event, and a label must not grow without bound.
            metrics.WIDENED.labels(reason if reason in _REASONS else "other").inc()
        if event.get("at") and decisions.names_something(event):
            batch.commits_ms.append(event["at"])
        if decisions.is_logged(event, self.logged_share):
            batch.decisions.append(decisions.Decision(place, event))

    def add_bad(self, batch: Batch, error: BadEventError, place: Place) -> None:
        """Nobody knows all that it named. The source sees to keeping it."""
        metrics.DEAD_LETTERS.inc()
        _log.warning("dead letter", **place, reason=str(error))
        if error.rest:
            batch.add(error.rest, lambda _: self.intake.allowed)
        if self.dead_letters_invalidate:
            batch.names.prefixes.add(stamps.EVERYTHING)

    def first(self, batch: Batch) -> None:
        if batch.names:
            self._run(batch, None)
            metrics.MOST_INVALIDATED.add([*batch.names.tags, *batch.names.keys])

    def last(self, batch: Batch, checkpoint: LastPass | None = None) -> None:
        tally = self._run(batch, checkpoint)
        if tally.wrong_type:
            metrics.WRONG_TYPE.inc(tally.wrong_type)
            _log.warning("passed over tag keys that are not sets", count=tally.wrong_type)
        if tally.forbidden:
            metrics.FORBIDDEN.inc(len(tally.forbidden))
            _log.error("passed over keys that Redis's ACL forbids", count=len(tally.forbidden))

    def _run(self, batch: Batch, last: LastPass | None) -> Tally:
        try:
            tally = self.store.invalidate(
                batch.names, last_pass=last, itemize=bool(batch.decisions)
            )
        except UnstaleError:
            metrics.FAILED.inc(batch.events)
            raise
        metrics.DELETED.inc(tally.deleted)
        metrics.RAISED.inc(len(tally.raised))
        metrics.DELAYS.observe(batch.commits_ms)
        decisions.log(batch.decisions, tally, self.store.layout)
        batch.commits_ms, batch.decisions = [], []
        if tally.unfinished or batch.names.sweeps:
            self.wake_janitor()
        return tally
