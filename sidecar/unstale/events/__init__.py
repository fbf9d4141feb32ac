"""This package decodes each form of record into our event. It does no I/O.

This module parses the event itself, and checks it against `schemas/event.schema.json`.
"""

import codecs
from typing import Any, Literal

import jsonschema_rs
import msgspec

from unstale import resources
from unstale.errors import InputError

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 32

Event = dict[str, Any]
"""An event is valid by the schema, which lets any optional field be null."""

NAMING = ("tags", "keys", "patterns", "epochs")
"""These fields say what to invalidate."""

_MAX_REASON_CHARS = 1000
_TOO_DEEP = f"nested deeper than {MAX_DEPTH} levels"


class BadEventError(InputError):
    """The message says why, and repeats no value of the record."""

    rest: Event | None = None
    """This part of the record is sound, and is applied all the same."""

    def __init__(self, reason: str) -> None:
        # A reason may name a field of the record, and such a name can be as long as the record.
        super().__init__(reason[:_MAX_REASON_CHARS])


def validator(name: str) -> Any:
    return jsonschema_rs.validator_for(resources.schema(name), mask="the value")


_VALIDATOR = validator("event")


class Plain(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """Nearly every event is plain: it names tags and keys, and nothing else that a worker heeds."""

    v: Literal[1]
    tags: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    source: str = ""
    table: str = ""
    op: str = ""
    at: int = 0


_decode_plain = msgspec.json.Decoder(Plain).decode


def plain(value: bytes) -> Plain | None:
    """Decodes a plain event several times as quickly as `decode`. Returns None for any other."""
    try:
        event = _decode_plain(value) if len(value) <= MAX_BYTES else None
    except (msgspec.MsgspecError, UnicodeError):
        return None
    return event if event and (event.tags or event.keys) else None


def decode(value: bytes) -> Event:
    return check(parse(value))


def parse(value: bytes) -> dict[str, Any]:
    """Returns any JSON object that is within the limits of size and depth."""
    if len(value) > MAX_BYTES:
        raise BadEventError(f"too large: {len(value)} bytes, and the limit is {MAX_BYTES}")
    try:
        document = msgspec.json.decode(value.removeprefix(codecs.BOM_UTF8))
    except RecursionError:
        raise BadEventError(_TOO_DEEP) from None
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise BadEventError(f"not JSON: {error}") from None
    # Counting brackets spares nearly every event the walk.
    if value.count(b"[") + value.count(b"{") > MAX_DEPTH and _is_too_deep(document):
        raise BadEventError(_TOO_DEEP)
    return document if isinstance(document, dict) else check(document)


def check(document: Any, schema: Any = _VALIDATOR) -> Event:
    if not schema.is_valid(document):
        raise BadEventError(_why_invalid(document, schema))
    event: Event = document
    return event


def check_whole(cut_from: int) -> None:
    """Takes the size of a record that was too large to read, or else 0."""
    if cut_from:
        raise BadEventError(f"too large: {cut_from} bytes once decompressed")


def check_version(version: object, what: str) -> None:
    """JSON Schema takes 1e20 for an integer, though its last digits are gone."""
    if type(version) is not int or not -(2**63) <= version < 2**64:
        raise BadEventError(f"{what} must be an integer of at most 64 bits, without a point")


def _is_too_deep(document: object) -> bool:
    level = [document]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            if isinstance(node, dict | list)
            for child in (node.values() if isinstance(node, dict) else node)
        ]
    return any(isinstance(node, dict | list) for node in level)


def _why_invalid(document: object, schema: Any) -> str:
    if isinstance(document, dict) and document.keys() == {"schema", "payload"}:
        return "wrapped in a schema; set value.converter.schemas.enable=false on the connector"
    try:
        schema.validate(document)
    except jsonschema_rs.ValidationError as error:
        if error.schema_path == ["anyOf"]:
            return "fails the schema: it needs a list in tags, keys or patterns"
        return f"fails the schema at /{'/'.join(map(str, error.instance_path))}: {error.message}"
    raise AssertionError("the validator disagrees with itself")
