"""What many events come to: names to invalidate, and what is true once they have settled."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from unstale.events import Event, Plain
from unstale.rules.sweeps import Cover, Sweep
from unstale.store.names import Names
from unstale.store.watermark import Watermark
from unstale.worker.decisions import Decision


@dataclass
class Batch:
    names: Names = field(default_factory=Names)
    checkpoint: dict[str, str] = field(default_factory=dict)
    covers: dict[str, set[Cover]] = field(default_factory=dict)
    watermarks: dict[str, Watermark] = field(default_factory=dict)
    dead_letters: list[Callable[[], None]] = field(default_factory=list)
    """Each waits until Kafka has one dead letter."""
    commits_ms: list[int] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    """Both are of events that have had no pass yet."""
    events: int = 0
    next_offset: int = 0
    record_bytes: int = 0

    def add(self, event: Event, sweepable: Callable[[Event], Iterable[Sweep]]) -> None:
        """`sweepable` says where patterns may sweep, if their event does not."""
        get, names = event.get, self.names
        names.tags.update(get("tags") or ())
        names.keys.update(get("keys") or ())
        if sweeps := get("sweeps"):
            names.sweeps |= Sweep.all_in(sweeps)
        for pattern in get("patterns") or ():
            names.add_pattern(pattern, sweepable(event) if sweeps is None else ())
        if epochs := get("epochs"):
            names.raise_epochs(epochs)

    def add_plain(self, events: Sequence[Plain]) -> None:
        self.names.tags.update(*[each.tags for each in events])
        self.names.keys.update(*[each.keys for each in events])
        self.commits_ms += [each.at for each in events if each.at]
        self.events += len(events)

    def merge(self, later: "Batch") -> None:
        self.names.merge(later.names)
        self.checkpoint |= later.checkpoint
        self.covers |= later.covers
        self.watermarks |= later.watermarks
        self.dead_letters += later.dead_letters
        self.commits_ms += later.commits_ms
        self.decisions += later.decisions
        self.events += later.events
        self.next_offset = later.next_offset
        self.record_bytes += later.record_bytes

    @property
    def memory_bytes(self) -> int:
        """An estimate, on the high side."""
        return (
            self.record_bytes
            + 150 * len(self.names)
            + 2000 * (1 + len(self.dead_letters) + len(self.decisions))
        )


# Batches that fall due within one tick share a last pass, which may be late but never early.
TICK_S = 0.02


class Settling:
    def __init__(self, settle_s: float) -> None:
        self._settle_s = settle_s
        self._waiting: deque[tuple[float, Batch]] = deque()
        self.memory_bytes = 0

    @property
    def next_due(self) -> float:
        return self._waiting[0][0] if self._waiting else math.inf

    def add(self, batch: Batch, received: float) -> None:
        due = math.ceil((received + self._settle_s) / TICK_S) * TICK_S
        if self._waiting and self._waiting[-1][0] == due:
            _, earlier = self._waiting.pop()
            self.memory_bytes -= earlier.memory_bytes
            earlier.merge(batch)
            batch = earlier
        self._waiting.append((due, batch))
        self.memory_bytes += batch.memory_bytes

    def take_due(self, now: float) -> Batch | None:
        """Everything that is due, as one batch."""
        merged = None
        while self.next_due <= now:
            _, batch = self._waiting.popleft()
            self.memory_bytes -= batch.memory_bytes
            if merged is None:
                merged = batch
            else:
                merged.merge(batch)
        return merged
