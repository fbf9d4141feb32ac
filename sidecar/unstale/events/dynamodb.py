"""Turns a record of DynamoDB Streams, as JSON gives it, into our event."""

import re
from base64 import b64decode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

import structlog

from unstale.events import BadEventError, Event
from unstale.rules.mapper import Change, Image, names_for, rules_for
from unstale.rules.rule import Rule
from unstale.rules.spelling import Unknown

_log = structlog.get_logger()
_OPS = {"INSERT": "c", "MODIFY": "u", "REMOVE": "d"}
_ARN = re.compile(r"arn:[\w-]+:dynamodb:([\w-]+):\w*:table/([\w.-]{1,255})(?:/.*)?", re.ASCII)


def is_record(document: Mapping[str, Any]) -> bool:
    return document.get("eventSource") == "aws:dynamodb"


def names_its_table(record: Mapping[str, Any]) -> bool:
    return bool(_ARN.fullmatch(str(record.get("eventSourceARN"))))


class Tables:
    """Each method raises BadEventError only if the record's table is unknown."""

    def __init__(self, source: str, rules: Sequence[Rule]) -> None:
        self.source, self.rules = source, rules
        self._seen: set[str] = set()
        self._named = {name for rule in rules for name in (*rule.spelled_columns, *rule.columns)}

    def event(self, record: Mapping[str, Any]) -> Event:
        """Returns the record's event. Any doubt widens it."""
        op, data = _OPS.get(str(record.get("eventName"))), record.get("dynamodb")
        if not op or not isinstance(data, dict):
            return self.widened(record)
        # The images that came say what is known, whatever StreamViewType promises.
        before, after = (self._item(data.get(image)) for image in ("OldImage", "NewImage"))
        key = _values(data.get("Keys"))
        change = replace(self._any_update(record), op=op, key=key, before=before, after=after)
        at = _epoch_ms(data.get("ApproximateCreationDateTime"))
        return self._event(self.rules, change) | {"op": op, "at": at}

    def widened(self, record: Mapping[str, Any]) -> Event:
        """Names all that its table's rules can. A truncate would leave out an outbox's prefixes."""
        rules = [replace(rule, ops=frozenset("u")) for rule in self.rules]
        event = self._event(rules, self._any_update(record))
        return event | ({"widened": Unknown.UNKNOWN_RECORD.value} if "widened" in event else {})

    def _event(self, rules: Sequence[Rule], change: Change) -> Event:
        return {"v": 1, "source": self.source, "table": change.table} | names_for(rules, change)

    def _any_update(self, record: Mapping[str, Any]) -> Change:
        """Returns an update to the record's table, in which no value is known."""
        arn = _ARN.fullmatch(str(record.get("eventSourceARN")))
        if not arn:
            raise BadEventError("a DynamoDB record needs its stream's ARN in eventSourceARN")
        change = Change(op="u", database="", schema=arn[1], table=arn[2])
        self._warn_if_unruled(change)
        return change

    def _item(self, image: object) -> Image | None:
        """An image is the whole item, so an attribute that it lacks is known: it is NULL."""
        if not (values := _values(image)):
            return None
        present = set(map(str.lower, values))
        return values | {name: None for name in self._named if name.lower() not in present}

    def _warn_if_unruled(self, change: Change) -> None:
        if change.table not in self._seen:
            self._seen.add(change.table)
            if not rules_for(self.rules, change):
                _log.warning(
                    "no rule names this table, so its changes are dropped; "
                    "add one to UNSTALE_DYNAMODB_RULES",
                    table=change.table,
                )


def _values(image: object) -> dict[str, object]:
    return {name: _value(each) for name, each in image.items()} if isinstance(image, dict) else {}


def _value(attribute: object) -> object:
    """Decodes one attribute. boto3's deserializer would want binary values decoded already."""
    with suppress(ValueError, ArithmeticError):
        match attribute:
            case {"S": str(text)}:
                text.encode()  # Half of a surrogate pair can be in no name.
                return text
            case {"N": str(digits)} if Decimal(digits).is_finite():
                return Decimal(digits)
            case {"B": str(text)}:
                return b64decode(text, validate=True)
            case {"BOOL": bool(truth)}:
                return truth
            case {"NULL": True}:
                return None
            case {"M": _} | {"L": _} | {"SS": _} | {"NS": _} | {"BS": _}:
                return attribute  # It has no spelling, but `columns` can tell whether it changed.
    return Unknown.UNSUPPORTED_VALUE


def _epoch_ms(seconds: object) -> int | None:
    return (
        round(seconds * 1000) if isinstance(seconds, int | float) and 0 < seconds < 1e11 else None
    )
