"""Reads a rule's `types`, which stand in for the schema that a record lacks."""

import re
from functools import partial
from typing import NamedTuple

from unstale.events.raw import values
from unstale.events.raw.values import MICROSECOND, MILLISECOND, NANOSECOND, Decode
from unstale.rules.spelling import Unknown

_ITEMS = re.compile(r"(?:[^,(]|\([^)]*\)?)+")
_DECLARATION = re.compile(
    r"""(?P<column>.+?) \s+
    (?: (?P<plain> integer|boolean|text|uuid|bytes|date|timestamptz|timetz|decimal )
      | (?P<timed> timestamp|time ) \s* \( \s* (?P<precision>[0-9]) \s* \)
      | decimal \s* \( \s* [0-9]+ \s* , \s* (?P<scale>-?[0-9]{1,5}) \s* \) )
    (?P<required> \s+ not \s+ null )?""",
    re.VERBOSE | re.IGNORECASE,
)
_KNOWN = (
    "integer, boolean, text, uuid, bytes, decimal, decimal(P,S), date, timestamp(P), "
    "timestamptz, time(P) or timetz"
)
_UNITS = {"connect": MILLISECOND, "microseconds": MICROSECOND, "nanoseconds": NANOSECOND}
_BINARY: dict[str, Decode] = {
    "bytes": values.from_base64,
    "base64": values.from_base64,
    "base64-url-safe": partial(values.from_base64, alphabet=b"-_"),
    "hex": values.from_hex,
}
_WHATEVER_THE_MODE: dict[str, Decode] = {
    "integer": values.integer,
    "boolean": values.integer,
    "text": values.text,
    "uuid": values.uuid,
    "timestamptz": values.iso_instant,
    "timetz": values.iso_zoned_clock,
}
_ISO: dict[str, Decode] = {
    "date": values.iso_date,
    "timestamp": values.iso_instant,
    "time": values.iso_clock,
}

MODES = {
    "decimal.handling.mode": ("precise", "string", "double"),
    "time.precision.mode": ("adaptive", "adaptive_time_microseconds", "isostring", *_UNITS),
    "binary.handling.mode": tuple(_BINARY),
}
"""These settings of the connector change how a type is written. Each default comes first."""


class Modes(NamedTuple):
    decimal: str
    time: str
    binary: str


class Declared(NamedTuple):
    kind: str
    digits: int | None
    """The type has this many digits after the point."""
    is_required: bool

    def decoder(self, modes: Modes) -> Decode:
        if self.kind in _WHATEVER_THE_MODE:
            return _WHATEVER_THE_MODE[self.kind]
        if self.kind == "bytes":
            return _BINARY[modes.binary]
        if self.kind == "decimal":
            inexact: dict[str, Decode] = {"string": values.decimal_text, "double": float}
            return inexact.get(modes.decimal, partial(values.decimal, self.digits))
        if modes.time == "isostring":
            return _ISO[self.kind]
        if self.kind == "date":
            return values.days
        unit_ns = self._unit(modes)
        if unit_ns > 10 ** (9 - (self.digits or 0)):
            return lambda _: Unknown.UNSUPPORTED_VALUE  # The mode has cut off its last digits.
        return partial(values.clock if self.kind == "time" else values.instant, unit_ns)

    def _unit(self, modes: Modes) -> int:
        if self.kind == "time" and modes.time == "adaptive_time_microseconds":
            return MICROSECOND
        digits = self.digits or 0
        adaptive = MILLISECOND if digits <= 3 else MICROSECOND if digits <= 6 else NANOSECOND
        return _UNITS.get(modes.time, adaptive)


def parse_types(text: str) -> dict[str, Declared]:
    """Returns each column's type. Raises ValueError, saying how to mend the text."""
    types: dict[str, Declared] = {}
    for item in filter(None, map(str.strip, _ITEMS.findall(text))):
        found = _DECLARATION.fullmatch(item)
        if not found:
            raise ValueError(f"'{item}' declares no type; write a column, a space, and {_KNOWN}")
        if found["column"] in types:
            raise ValueError(f"declares {found['column']} twice; keep one")
        digits = found["precision"] or found["scale"]
        kind = (found["plain"] or found["timed"] or "decimal").lower()
        types[found["column"]] = Declared(
            kind, int(digits) if digits else None, bool(found["required"])
        )
    return types
