"""These processors of the log keep what others publish from flooding it."""

import time
from collections import Counter
from collections.abc import Callable
from itertools import islice
from typing import Any

from structlog import DropEvent
from structlog.typing import EventDict

MAX_LINES_PER_S = 100
_MAX_CHARS, _MAX_ITEMS = 2000, 100


class Throttle:
    """Drops warnings and errors that repeat too often. The next that passes says how many."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._second = clock, 0
        self._seen: Counter[str] = Counter()
        self._dropped: Counter[str] = Counter()

    def __call__(self, _: object, level: str, line: EventDict) -> EventDict:
        if level == "info":
            return line
        if (second := int(self._clock())) != self._second:
            self._second, self._seen = second, Counter()
        self._seen[event := line["event"]] += 1
        if self._seen[event] > MAX_LINES_PER_S:
            self._dropped[event] += 1
            raise DropEvent
        if dropped := self._dropped.pop(event, 0):
            line["lines_dropped"] = dropped
        return line


def shorten(_: object, __: str, line: EventDict) -> EventDict:
    """Cuts long texts and lists, and ends each with a count of what is left out."""
    return {field: _short(value) for field, value in line.items()}


def _short(value: Any) -> Any:
    if isinstance(value, str) and len(value) > _MAX_CHARS:
        return f"{value[:_MAX_CHARS]}... {len(value) - _MAX_CHARS} more"
    if isinstance(value, list):
        more = len(value) - _MAX_ITEMS
        return [*map(_short, value[:_MAX_ITEMS]), *[f"... {more} more"] * (more > 0)]
    if isinstance(value, dict):
        more = len(value) - _MAX_ITEMS
        kept = {_short(key): _short(each) for key, each in islice(value.items(), _MAX_ITEMS)}
        return kept | ({"...": f"{more} more"} if more > 0 else {})
    return value
