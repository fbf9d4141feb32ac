"""Turns a record that JsonConverter wrote, with a schema or without, into a change to a row."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import msgspec

from unstale.events import BadEventError
from unstale.events.raw import values
from unstale.events.raw.source import RawRule, RawSource
from unstale.events.raw.values import Column, Image
from unstale.rules.mapper import Change
from unstale.rules.template import find_column

_PARTS = msgspec.json.Decoder(dict[str, msgspec.Raw] | None)
# Under decimal.format=NUMERIC a float would lose a decimal's digits.
_EXACT = msgspec.json.Decoder(float_hook=Decimal)

Columns = Callable[[str], Column]


class Document(NamedTuple):
    payload: dict[str, Any]
    """A tombstone's payload is empty."""
    columns: Mapping[str, Column] | None
    """These describe the row or the key, if a schema came with it."""


def open_document(data: bytes | None, *, is_key: bool, replaces_null: bool) -> Document:
    """Raises BadEventError. A row may be larger than any event, so its size is not checked."""
    if not data:
        return Document({}, None)
    if data[0] == 0:
        raise BadEventError("written for a schema registry; use JsonConverter on the connector")
    try:
        parts = _PARTS.decode(data) or {}
        if parts.keys() != {"schema", "payload"}:
            return Document(_EXACT.decode(data) or {}, None)
        payload = _EXACT.decode(parts["payload"])
        if not isinstance(payload, dict | None):
            raise BadEventError("not a Debezium record: its payload is no object")
        columns = _columns(bytes(parts["schema"]), is_key, replaces_null)
        return Document(payload or {}, columns)
    except (RecursionError, ArithmeticError):
        raise BadEventError("not a Debezium record: too deep, or a number out of range") from None
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise BadEventError(f"not a JSON object: {error}") from None


@lru_cache(maxsize=1024)  # Every record of a table repeats its schema, which is most of its bytes.
def _columns(text: bytes, is_key: bool, replaces_null: bool) -> dict[str, Column] | None:
    if (schema := _EXACT.decode(text)) is None:
        return None
    try:
        rows = [schema] if is_key else [f for f in schema["fields"] if f["field"] == "after"]
        fields = (field for row in rows for field in row.get("fields", ()))
        return {each["field"]: Column.of(each, replaces_null=replaces_null) for each in fields}
    except (LookupError, TypeError, ValueError, AttributeError):
        raise BadEventError("not a Debezium record: its schema is not one of Connect's") from None


class Rows:
    """Reads the rows of the one table that the rules name."""

    def __init__(self, source: RawSource, rules: Sequence[RawRule]) -> None:
        self._source, self._rules = source, rules
        self._in_row = cache(partial(self._declared, source.replaces_null))
        self._in_key = cache(partial(self._declared, source.key_replaces_null))

    def fill(self, bare: Change, key: bytes | None, value: Document) -> Change:
        source, envelope = self._source, value.payload
        columns = _lookup(value.columns, self._in_row)
        change = replace(
            bare,
            key=self._key(key, value) or {},
            before=self._image(envelope.get("before"), columns),
            after=self._image(envelope.get("after"), columns),
        )
        if change.connector != "postgresql":
            return change
        if value.columns is not None:
            defaults = {name: column.default for name, column in value.columns.items()}
            change = replace(change, defaults=Image(defaults, columns, source.toast))
        if (before := change.before) is None:
            return change
        is_full = source.has_full_before_image
        if value.columns is not None:
            nullable = [name for name, column in value.columns.items() if column.is_nullable]
            return change.on_postgres(is_full=is_full, nullable=nullable)
        if is_full:
            # Without a schema, a value that seems to bear the setting out may be a default. An
            # update bears it out by having an old image, as it seldom does otherwise.
            return replace(change, doubtful=change.op == "d")
        # Without a schema any old value may be its column's default. So nothing shows whether the
        # replica identity is the key, and a zero in that is in doubt as well.
        as_old = replace(bare, before=change.key, doubtful=True)
        known = {name: as_old.old(name, ()) for name in change.key}
        return replace(change, doubtful=True, defaults=before, key=known)

    def _key(self, data: bytes | None, value: Document) -> Image | None:
        # The key has a converter of its own. Without the key, names only widen sooner.
        with suppress(BadEventError):
            key = open_document(data, is_key=True, replaces_null=self._source.key_replaces_null)
            return self._image(key.payload, _lookup(key.columns or value.columns, self._in_key))
        return None

    def _image(self, row: object, columns: Columns) -> Image | None:
        return Image(row, columns, self._source.toast) if isinstance(row, dict) else None

    def _declared(self, replaces_null: bool, name: str) -> Column:
        found = {
            raw.types[column] for raw in self._rules if (column := find_column(raw.types, name))
        }
        may_hide_null = replaces_null and not any(each.is_required for each in found)
        # Rules that disagree leave the type unknown.
        is_agreed = len({(each.kind, each.digits) for each in found}) == 1
        decode = found.pop().decoder(self._source.modes) if is_agreed else values.opaque
        return Column(decode, lambda _: may_hide_null)


def _lookup(in_schema: Mapping[str, Column] | None, declared: Columns) -> Columns:
    if in_schema is None:
        return declared
    return lambda name: in_schema.get(name) or declared(name)
