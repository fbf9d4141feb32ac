"""Spells a value as it stands in a name. `schemas/vectors.json` makes Java spell it alike."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum, StrEnum
from uuid import UUID

_MAX_EXPONENT = 131_072  # Postgres's widest numeric has this many digits.


class Unknown(StrEnum):
    """Says why a value is not known. It stands in for the value, and is an event's `widened`."""

    NO_BEFORE_IMAGE = "no-before-image"
    DOUBTFUL_BEFORE_IMAGE = "doubtful-before-image"
    TOAST = "toast"
    MISSING_COLUMN = "missing-column"
    FLOAT = "float"
    UNSUPPORTED_VALUE = "unsupported-value"
    TOO_LONG = "too-long"
    LARGE_TRANSACTION = "large-transaction"
    TRUNCATE = "truncate"
    SNAPSHOT = "snapshot"
    DDL = "ddl"
    UNKNOWN_RECORD = "unknown-record"


def plain(value: object) -> object:
    """An enum's member stands for its value, which is what a database holds."""
    return value.value if isinstance(value, Enum) and not isinstance(value, Unknown) else value


def spell(value: object, *, raw: bool = False) -> str | None:
    """Returns None for a value that has no spelling which every language agrees on."""
    match value:
        case Unknown():
            return None
        case str():
            return value if raw else value.rstrip(" ")
        case int():
            # str() may refuse a very long integer.
            return str(int(value)) if value.bit_length() <= 64 else _decimal(Decimal(value), raw)
        case None:
            return "null"
        case Decimal():
            return _decimal(value, raw)
        case UUID():
            return str(value)
        case bytes() | bytearray() | memoryview():
            return value.hex()
        case date() | time():
            return _time(value)
    return None


def why_not(value: object) -> Unknown:
    if isinstance(value, Unknown):
        return value
    return Unknown.FLOAT if isinstance(value, float) else Unknown.UNSUPPORTED_VALUE


def _decimal(value: Decimal, raw: bool) -> str | None:
    if not value.is_finite() or abs(value.adjusted()) > _MAX_EXPONENT:
        return None
    # normalize() would round to the context's 28 digits.
    text = format(value if value else value.copy_abs(), "f")
    return text if raw or "." not in text else text.rstrip("0").rstrip(".")


def _time(value: date | time) -> str | None:
    if isinstance(value, time):
        some_day = datetime.combine(date(2000, 1, 1), value)
        if value.utcoffset() is None:
            return _clock(some_day)
        return _clock(some_day.astimezone(UTC)) + "Z"
    if isinstance(value, datetime):
        moment = _in_utc(value)
        return None if moment is None else f"{moment.date().isoformat()}T{_clock(moment)}Z"
    return value.isoformat()


def _in_utc(value: datetime) -> datetime | None:
    """A time without a zone is read as UTC, as Debezium reads it."""
    try:
        return value if value.utcoffset() is None else value.astimezone(UTC)
    except OverflowError:
        return None


def _clock(value: datetime) -> str:
    return value.time().isoformat("microseconds").rstrip("0").rstrip(".")
