"""The topic's records as an operator reads them: which ones concern a name, and one line each."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from unstale import events
from unstale.events import Event
from unstale.events.intake import Intake
from unstale.kafka.history import History, Record

_NAMES_SHOWN = 12
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def clock(at_ms: int) -> str:
    try:
        moment = _EPOCH + timedelta(milliseconds=at_ms)
    except OverflowError:  # Anyone may publish an event, with any number as its time.
        return f"{at_ms} ms"
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass(frozen=True)
class Sighting:
    """One record. If it is not an event, `problem` says why and `event` is empty."""

    partition: int
    offset: int
    published_ms: int
    event: Event
    problem: str | None = None

    @classmethod
    def of(cls, record: Record, intake: Intake) -> "Sighting":
        place = record.partition, record.offset, record.timestamp
        try:
            return cls(*place, intake.read(record.value or b""))
        except events.BadEventError as error:
            return cls(*place, {}, str(error))

    @property
    def is_pulse(self) -> bool:
        """A beat or a heartbeat that names nothing."""
        get = self.event.get
        return bool(get("beat") or get("covers") or get("op") == "h") and not any(
            map(get, events.NAMING)
        )

    def report(self) -> dict[str, Any]:
        place = {"partition": self.partition, "offset": self.offset}
        what = {"problem": self.problem} if self.problem else {"event": self.event}
        return {"v": 1, **place, "published_ms": self.published_ms, **what}

    def line(self) -> str:
        get = self.event.get
        at_ms = self.published_ms if get("at") is None else int(self.event["at"])
        parts = [clock(at_ms), f"{self.partition}@{self.offset}"]
        if self.problem:
            parts.append(f"not an event: {self.problem}")
        parts.append(" ".join(filter(None, map(get, ("source", "table", "op")))))
        if beat := get("beat"):
            parts.append(f"beat {beat['seq']}")
        elif self.is_pulse:
            parts.append("heartbeat")
        for kind in events.NAMING:
            if names := get(kind):
                more = len(names) - _NAMES_SHOWN
                shown = ", ".join(islice(names, _NAMES_SHOWN))
                parts.append(f"{kind} {shown}" + (f" and {more:,} more" if more > 0 else ""))
        parts += [f"{f} {get(f)}" for f in ("widened", "id", "correlation_id") if get(f)]
        # A name may hold a line break, and must not pass for another event.
        return "  ".join(filter(None, parts)).replace("\n", "\\n")


@dataclass(frozen=True)
class Interest:
    """An event is of interest if it matches any one of these."""

    tags: Collection[str] = ()
    keys: Collection[str] = ()
    tables: Collection[str] = ()

    def __bool__(self) -> bool:
        return bool(self.tags or self.keys or self.tables)

    def matches(self, event: Event) -> bool:
        get = event.get
        table = f".{get('table') or ''}".lower()
        return (
            any(tag in self.tags for tag in get("tags") or ())
            or any(key in self.keys for key in (*(get("keys") or ()), *(get("epochs") or ())))
            or any(map(self._is_under, get("patterns") or ()))
            or any(table.endswith(f".{wanted.lower()}") for wanted in self.tables)
        )

    def _is_under(self, pattern: str) -> bool:
        names = (*self.tags, *self.keys)
        if pattern.endswith("*"):
            return any(name.startswith(pattern[:-1]) for name in names)
        return pattern in names


def follow(
    history: History, intake: Intake, interest: Interest, *, since_ms: int | None, with_pulses: bool
) -> Iterator[list[Sighting]]:
    """Yields several times a second, often nothing. Bad records pass every filter."""

    def is_shown(seen: Sighting) -> bool:
        if seen.is_pulse:
            return with_pulses
        return bool(seen.problem) or not interest or interest.matches(seen.event)

    retained = history.retained()
    if since_ms is None:
        starts = {partition: span.stop for partition, span in retained.items()}
    else:
        starts = {each: span.start for each, span in history.since(retained, since_ms).items()}
    for records in history.follow(starts):
        yield list(filter(is_shown, (Sighting.of(record, intake) for record in records)))
