"""Every check of `doctor` reports findings. The check of clocks, which spans services, is here."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from itertools import combinations
from typing import NamedTuple

from unstale.errors import UnstaleError
from unstale.redaction import redact

_MAX_SKEW_S = 0.5


class Status(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    WARNING = "warning"
    ERROR = "error"
    """The problem can leave stale data or widen every update, or a service did not answer."""


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    subject: str
    message: str
    remedy: str | None


@dataclass(frozen=True)
class Check:
    """Makes the findings of one check of one thing. Users' scripts depend on the name."""

    name: str
    subject: str

    def ok(self, message: str) -> Finding:
        return Finding(self.name, Status.OK, self.subject, message, None)

    def skipped(self, reason: str, remedy: str) -> Finding:
        return Finding(self.name, Status.SKIPPED, self.subject, f"not checked: {reason}", remedy)

    def warning(self, message: str, remedy: str) -> Finding:
        return Finding(self.name, Status.WARNING, self.subject, message, remedy)

    def error(self, message: str, remedy: str) -> Finding:
        return Finding(self.name, Status.ERROR, self.subject, message, remedy)

    def errors(self, losses: Iterable[tuple[str, str]]) -> list[Finding]:
        """Takes each problem with its remedy."""
        return [self.error(*loss) for loss in losses]

    def or_ok(self, problems: Iterable[Finding], message: str) -> list[Finding]:
        return list(dict.fromkeys(problems)) or [self.ok(message)]


def unreachable(service: str, error: UnstaleError, variable: str) -> Finding:
    problem = " ".join(redact(str(error)).split())
    return Check(f"{service}.reachable", "").error(problem, f"start it, or correct {variable}")


def set_url(source: str) -> str:
    """Returns the remedy for a source whose database `doctor` has no URL for."""
    return f"set UNSTALE_DATABASE_URL, or database_url under [sources.{source}]"


class ClockOffset(NamedTuple):
    """A server's clock is this far ahead of this host's, give or take the doubt."""

    ahead_s: float
    doubt_s: float


def measure_clock(read_clock: Callable[[], float]) -> ClockOffset:
    """Keeps the quickest of a few round trips, which is the surest."""

    def once() -> ClockOffset:
        asked, theirs, answered = time.time(), read_clock(), time.time()
        return ClockOffset(theirs - (asked + answered) / 2, abs(answered - asked) / 2)

    return min((once() for _ in range(3)), key=lambda offset: offset.doubt_s)


def check_clocks(offsets: Mapping[str, ClockOffset]) -> list[Finding]:
    check = Check("clock.skew", ", ".join(["this host", *offsets]))
    pairs = combinations({**offsets, "this host": ClockOffset(0, 0)}.items(), 2)
    problems = [
        check.warning(
            f"{one} is {abs(skew_s):.1f} s {'ahead of' if skew_s > 0 else 'behind'} {other}, "
            "so reported lags are wrong; the promise depends only on Redis's clock",
            "keep the clocks in step with NTP",
        )
        for (one, first), (other, second) in pairs
        if abs(skew_s := first.ahead_s - second.ahead_s)
        > _MAX_SKEW_S + first.doubt_s + second.doubt_s
    ]
    return check.or_ok(problems, f"agree within {_MAX_SKEW_S} s") if offsets else []
