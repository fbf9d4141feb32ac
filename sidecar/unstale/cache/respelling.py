"""Recognises a value that was put into a name by hand, and not spelled as the transform does.

The client does not know the column's type: `004` is right for text, and wrong for an integer. So
nothing here corrects a name. An entry depends on the other spellings as well.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from uuid import UUID

from unstale.rules.spelling import plain, spell
from unstale.rules.sweeps import TIME

_WORDS = {"None": None, "True": True, "False": False}
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:E[-+][0-9]{1,2})?")
_UUID = re.compile(r"\{?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}}?|[0-9a-f]{32}", re.IGNORECASE)
_TIME = re.compile(TIME, re.ASCII)
_MEMBER = re.compile(r"([A-Z]\w*)\.(\w+)")
_NO_VALUE = re.compile(
    r"""\$?\{(?:[A-Za-z_][\w.|!()\[\]'"]*|[0-9]?)}|%(?:\(\w+\))?[sd]"""  # A placeholder
    r"|<\w.* at 0x[0-9a-fA-F]+>|\(.*,\)|b'.*'|[A-Z]\w*\('.*'\)"  # A repr
)


def is_no_value(text: str) -> bool:
    """Says whether the text is a placeholder that was never filled in, or an object's repr."""
    return _NO_VALUE.fullmatch(text) is not None


def of(text: str) -> list[str]:
    """Returns the other spellings that the transform may give the value behind this text."""
    if text.isdigit() and text[0] != "0":  # Most values are such.
        return []
    return sorted({spell(value) or text for value in _readings(text)} - {text})


def _readings(text: str) -> Iterator[object]:
    yield text  # Spelling drops its padding.
    bare = text.strip(" ")
    if bare in _WORDS:
        yield _WORDS[bare]
    elif _NUMBER.fullmatch(bare):
        yield Decimal(bare)
    elif _UUID.fullmatch(bare):
        yield UUID(bare)
        yield bare.lower()
    elif _TIME.fullmatch(bare):
        with suppress(ValueError):
            yield (datetime if "-" in bare else time).fromisoformat(bare)
    elif found := _MEMBER.fullmatch(bare):
        for member in _members(Enum, *found.groups()):
            yield from (plain(member), member.name)  # SQLAlchemy stores the name.


def _members(base: type[Enum], class_name: str, name: str) -> Iterator[Enum]:
    """Yields each member that an f-string writes as `Class.NAME`."""
    for kind in base.__subclasses__():
        if kind.__name__ == class_name and name in kind.__members__:
            yield kind[name]
        yield from _members(kind, class_name, name)
