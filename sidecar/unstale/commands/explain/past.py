"""The last events that named a key, from a bounded look at the end of the topic."""

from collections.abc import Collection
from dataclasses import dataclass, field

from unstale.commands.tail.work import Interest, Sighting
from unstale.events import Event
from unstale.events.intake import Intake
from unstale.kafka.history import History
from unstale.store import stamps
from unstale.store.client import Store

_KEPT = 10


@dataclass
class Past:
    topic: str
    records: int = 0
    """How many were looked at."""
    back_to_ms: int | None = None
    """Every partition was looked at from this time on."""
    is_whole_topic: bool = True
    matched: int = 0
    bad_records: int = 0
    last: list[tuple[Sighting, bool | None]] = field(default_factory=list)
    """Oldest first, each with whether the worker's checkpoint, if there is one, has passed it."""


def look_back(
    history: History,
    intake: Intake,
    store: Store,
    interest: Interest,
    its_stamps: Collection[str],
    records: int,
) -> Past:
    """Reads at most so many `records` of each partition."""
    retained = history.retained()
    spans = {partition: span[-records:] for partition, span in retained.items()}
    cut = [partition for partition in spans if spans[partition] != retained[partition]]
    past = Past(history.topic, is_whole_topic=not cut)
    firsts: dict[int, int] = {}
    last: list[Sighting] = []
    for page in history.read(spans):
        firsts.setdefault(page[0].partition, page[0].timestamp)
        past.records += len(page)
        for seen in (Sighting.of(record, intake) for record in page):
            past.bad_records += bool(seen.problem)
            if interest.matches(seen.event) or _rounds_down_to(its_stamps, seen.event):
                past.matched += 1
                last.append(seen)
        last = sorted(last, key=lambda seen: (seen.published_ms, seen.offset))[-_KEPT:]
    limits = [firsts[partition] for partition in cut if partition in firsts]
    past.back_to_ms = max(limits) if limits else min(firsts.values(), default=None)
    for seen in last:
        offset = store.checkpoint(history.topic, seen.partition).fields.get("offset")
        past.last.append((seen, None if offset is None else seen.offset < int(offset)))
    return past


def _rounds_down_to(its_stamps: Collection[str], event: Event) -> bool:
    """`acct:1*` deletes the stamp of `acct:`, and so takes a guarded `acct:7` too."""
    patterns = event.get("patterns") or ()
    return any(each.endswith("*") and stamps.under(each[:-1]) in its_stamps for each in patterns)
