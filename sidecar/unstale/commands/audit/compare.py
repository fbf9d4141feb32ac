"""Compares a sample of plain keys with their source. It only reads, and reports no value.

A difference alone proves nothing, since its invalidation may be on the way. A key is a mismatch
only if one entry stayed in Redis for a whole budget while the source never agreed with it. An entry
is known by its value and its moment of expiry, which tells it from a refill with the same value.
"""

import json
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from unstale.errors import UnstaleError
from unstale.store.client import Store
from unstale.worker.janitor import rest_after

MAX_CANDIDATES = 100_000
_WATCHED_AT_ONCE = 200
_LOADS, _WINDOWS = 8, 3
_POLL_S = 0.05
_HOPELESS_FAILURES = 10


class LoaderError(UnstaleError):
    """The loader gave nothing to compare. The message holds no value."""


@dataclass
class Report:
    found: int = 0
    found_is_all: bool = True
    sampled: int = 0
    matched: int = 0
    caught_up: int = 0
    """Differed, but changed, went or came to agree within the budget."""
    mismatches: list[str] = field(default_factory=list)
    undecided: list[str] = field(default_factory=list)
    """Differed throughout, but were written again or given a new TTL in every window."""
    gone: int = 0
    not_strings: int = 0
    loader_failures: dict[str, str] = field(default_factory=dict)
    """The reason, by key."""

    @property
    def compared(self) -> int:
        return self.matched + self.caught_up + len(self.mismatches)

    @property
    def ok(self) -> bool:
        return self.compared > 0 and not self.mismatches and not self.loader_failures


class _Entry(NamedTuple):
    value: bytes
    expires_ms: int


class Audit:
    def __init__(self, store: Store, load: Callable[[str], object], budget_s: float) -> None:
        """`load` may raise LoaderError."""
        self._store, self._load, self._budget_s = store, load, budget_s
        self._report = Report()
        self._suspects: dict[bytes, _Entry] = {}
        self._renewed: dict[bytes, _Entry] = {}
        self._poll_due = 0.0

    def run(self, pattern: str, size: int) -> Report:
        """`pattern` is a prefix and a `*`, or one key."""
        report, has_loaded = self._report, False
        for key in self._sample(pattern, size):
            report.sampled += 1
            (entry,) = self._entries([key])
            if entry is None:
                report.gone += 1
            elif not isinstance(entry, _Entry):
                report.not_strings += 1
            elif (agrees := self._agrees(key, entry)) is not None:
                has_loaded = True
                report.matched += agrees
                self._suspects |= {} if agrees else {key: entry}
            # Each further call might wait out a timeout of a database that is down.
            if not has_loaded and len(report.loader_failures) >= _HOPELESS_FAILURES:
                break
            if len(self._suspects) >= _WATCHED_AT_ONCE:
                self._decide()
        self._decide()
        report.mismatches.sort()
        report.undecided.sort()
        return report

    def _sample(self, pattern: str, size: int) -> list[bytes]:
        """At random: SCAN's order is fixed, and would give every run the same keys."""
        start, tag_sets = pattern.removesuffix("*").encode(), self._store.layout.tag_prefix.encode()
        found: set[bytes] = set()
        started = time.monotonic()
        for page in self._store.scan(start) if pattern.endswith("*") else [[start]]:
            found.update(key for key in page if not key.startswith(tag_sets))
            if len(found) >= MAX_CANDIDATES:
                self._report.found_is_all = False
                break
            rest_after(started)
            started = time.monotonic()
        self._report.found = len(found)
        return random.sample(list(found), min(size, len(found)))

    def _decide(self) -> None:
        for _ in range(_WINDOWS):
            self._watch()
            self._report.mismatches += map(_text, self._suspects)
            self._suspects, self._renewed = self._renewed, {}
        self._report.undecided += map(_text, self._suspects)
        self._suspects = {}

    def _watch(self) -> None:
        """Leaves the suspects that outlast the budget."""
        self._load_suspects()
        # Only now is each known to differ, so no invalidation is owed for longer than from here.
        started = time.monotonic()
        for step in range(1, _LOADS + 1):
            # Uneven steps, so that a source that flips at a fixed rate is seen in both states.
            share = 1 if step == _LOADS else (step - random.random()) / _LOADS
            due = started + self._budget_s * share
            while self._suspects and (left_s := due - time.monotonic()) > 0:
                time.sleep(min(left_s, _POLL_S))
                self._poll()
            self._load_suspects()
        self._poll()

    def _load_suspects(self) -> None:
        for key in list(self._suspects):
            if time.monotonic() >= self._poll_due:
                self._poll()
            if key in self._suspects:
                agrees = self._agrees(key, self._suspects[key])
                if agrees is not False:
                    self._report.caught_up += bool(agrees)
                    del self._suspects[key]

    def _poll(self) -> None:
        watched = self._suspects | self._renewed
        for (key, old), new in zip(watched.items(), self._entries(list(watched)), strict=True):
            if new == old:
                continue
            self._suspects.pop(key, None)
            self._renewed.pop(key, None)
            if isinstance(new, _Entry) and new.value == old.value:
                self._renewed[key] = new
            else:
                self._report.caught_up += 1
        self._poll_due = time.monotonic() + _POLL_S

    def _entries(self, keys: Sequence[bytes]) -> list[_Entry | Exception | None]:
        """None for a key that is gone, and Redis's refusal for one that is not a string."""
        commands = [(command, key) for key in keys for command in ("GET", "PEXPIRETIME")]
        replies = self._store.each(commands) if commands else []
        for reply in replies:
            if isinstance(reply, Exception) and "WRONGTYPE" not in str(reply):
                raise reply
        return [
            _Entry(value, expires_ms) if isinstance(value, bytes) else value
            for value, expires_ms in zip(replies[::2], replies[1::2], strict=True)
        ]

    def _agrees(self, key: bytes, entry: _Entry) -> bool | None:
        """None if the loader failed."""
        try:
            return is_same(entry.value, self._load(_text(key)))
        except LoaderError as error:
            self._report.loader_failures[_text(key)] = str(error)
            return None


def is_same(cached: bytes, loaded: object) -> bool:
    """Bytes and text compare exactly, and JSON by meaning. Raises LoaderError for other types."""
    if isinstance(loaded, bytes | bytearray | memoryview):
        return cached == bytes(loaded)
    if isinstance(loaded, str) and cached == loaded.encode(errors="surrogatepass"):
        return True
    try:
        wanted = _meaning(loaded)
    except RecursionError:
        raise LoaderError("returned a value that is nested too deeply for JSON") from None
    try:
        return _meaning(json.loads(cached, parse_float=Decimal)) == wanted
    except (ValueError, ArithmeticError, RecursionError):
        return False


def _meaning(value: object) -> object:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return ("boolean", value)  # In Python True equals 1.
    if isinstance(value, int | float | Decimal):
        number = Decimal(str(value) if isinstance(value, float) else value)
        return ("NaN",) if number.is_nan() else number
    if isinstance(value, list | tuple):
        return list(map(_meaning, value))
    if isinstance(value, dict):
        return {k if isinstance(k, str) else str(k): _meaning(v) for k, v in value.items()}
    raise LoaderError(
        f"returned a {type(value).__name__}, which JSON cannot hold; "
        "serialize it as the application does"
    )


def _text(key: bytes) -> str:
    return key.decode(errors="surrogateescape")
