"""The log of decisions says what the worker did for an event, and how long after its commit."""

import random
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import structlog

from unstale.events import NAMING, Event
from unstale.store.invalidation import Tally
from unstale.store.layout import Layout

_log = structlog.get_logger()
_FIELDS = (
    *("id", "correlation_id", "source", "table", "op", "widened"),
    *("entity_type", "entity_id", "version", *NAMING),
)


Place = Mapping[str, object]
"""These fields tell the log where a record came from, such as a partition and an offset."""


class Decision(NamedTuple):
    place: Place
    event: Event


def is_logged(event: Event, share: float) -> bool:
    """An event with an id is always logged, since whoever gave it one means to look for it."""
    if event.get("id") is not None or event.get("correlation_id") is not None:
        return True
    return bool(share) and names_something(event) and random.random() < share


def names_something(event: Event) -> bool:
    return any(map(event.get, NAMING))


def facts(decision: Decision) -> dict[str, Any]:
    event = decision.event
    known = {name: event[name] for name in _FIELDS if event.get(name) not in (None, [], {})}
    lag = {"lag_ms": int(time.time() * 1000) - int(event["at"])} if event.get("at") else {}
    return {**decision.place, **known, **lag}


def log(decisions: list[Decision], tally: Tally, layout: Layout) -> None:
    """Events are applied together, so a key counts for the first of them that named it."""
    for decision in decisions:
        tags, keys = (decision.event.get(kind) or () for kind in ("tags", "keys"))
        names = [*(layout.tag_prefix + tag for tag in tags), *keys]
        count = sum(tally.deleted_by.pop(name, 0) for name in names)
        epochs = (decision.event.get("epochs") or {}).items()
        raised = {"epochs_raised": dict(epochs & tally.raised.items())} if epochs else {}
        _log.info("decision", **facts(decision), keys_deleted=count, **raised)
