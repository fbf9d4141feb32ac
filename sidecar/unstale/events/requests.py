"""Turns a service's `CacheInvalidationRequested` into our event."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import msgspec

from unstale import events
from unstale.events import BadEventError, Event
from unstale.rules.rule import Entity
from unstale.rules.template import MAX_NAME_BYTES, Template, find_column

_VALIDATOR = events.validator("request")
_MAX_GROWTH = 8
_RENAMED = {
    "eventId": "id",
    "correlationId": "correlation_id",
    "source": "source",
    "entityType": "entity_type",
    "entityId": "entity_id",
    "newVersion": "version",
}


def is_request(document: object) -> bool:
    """Our own event may carry an `eventType` too, as a field that we do not know."""
    if not isinstance(document, dict) or "eventType" not in document:
        return False
    return "v" not in document or document["eventType"] == "CacheInvalidationRequested"


def translate(request: Mapping[str, Any], entities: Mapping[str, Entity]) -> Event:
    """Raises BadEventError."""
    events.check(request, _VALIDATOR)
    version = request.get("newVersion")
    if version is not None:
        events.check_version(version, "newVersion")
    mapped = find_column(entities, request.get("entityType") or "")
    entity = Entity() if mapped is None else entities[mapped]
    own, own_epochs = (
        _parsed(request, field) for field in ("affectedKeyPatterns", "affectedEpochs")
    )
    if mapped is None and not own and not own_epochs:
        raise BadEventError(
            "it names nothing; give it affectedKeyPatterns, or map its entityType under [entities]"
        )
    fields = _Fields(request)
    epochs = fields.fill(entity.epochs, own_epochs)
    if epochs and version is None:
        raise BadEventError("newVersion is missing, and an epoch is to be raised to it")
    # The template decides what is a wildcard, and never a value.
    wildcards = [each for each in own if each.text.endswith("*")]
    return {
        "v": 1,
        **{ours: request.get(theirs) for theirs, ours in _RENAMED.items()},
        "at": _epoch_ms(request.get("occurredAt")),
        "tags": fields.fill(entity.tags, ()),
        "keys": fields.fill(entity.keys, [each for each in own if not each.text.endswith("*")]),
        "patterns": fields.fill(entity.patterns, wildcards),
        "epochs": dict.fromkeys(epochs, version),
    }


_template = lru_cache(maxsize=4096)(Template)


def _parsed(request: Mapping[str, Any], field: str) -> list[Template]:
    try:
        return list(map(_template, request.get(field) or ()))
    except ValueError as error:
        raise BadEventError(f"{field}: {error}") from None


class _Fields:
    """Fills templates from a request's fields, and keeps the work in proportion to its size."""

    def __init__(self, request: Mapping[str, Any]) -> None:
        self._request = request
        self._room = _MAX_GROWTH * len(msgspec.json.encode(request))
        self._alike: dict[str, list[str]] = defaultdict(list)
        for name in request:
            self._alike[name.lower()].append(name)

    def fill(self, mapped: Iterable[Template], own: Iterable[Template]) -> list[str]:
        names = list(map(self._name, mapped))
        for name in map(self._name, own):
            self._room -= len(name)
            if self._room < 0:
                raise BadEventError(f"its names come to over {_MAX_GROWTH} times its own size")
            names.append(name)
        return names

    def _name(self, template: Template) -> str:
        name, cut = template.expand(self._value)
        if cut:
            raise BadEventError(f"a name would be longer than {MAX_NAME_BYTES} bytes")
        return name

    def _value(self, field: str) -> object:
        alike = [field] if field in self._request else self._alike.get(field.lower(), [])
        value = self._request[alike[0]] if len(alike) == 1 else None
        if value is None:
            raise BadEventError(f"{{{field}}} names no field of the event; add or correct it")
        if not isinstance(value, str | int):
            raise BadEventError(f"{{{field}}} must be an integer, or text")
        if len(str(value)) > MAX_NAME_BYTES:
            raise BadEventError(f"{{{field}}} is longer than {MAX_NAME_BYTES} characters")
        return value


def _epoch_ms(moment: str | None) -> int | None:
    """A time that cannot be read is no reason to leave a cache stale."""
    with suppress(ValueError, OverflowError):
        parsed = datetime.fromisoformat(moment or "")
        return round(parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp() * 1000)
    return None
