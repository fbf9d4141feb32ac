"""How far the servers' clocks are from this host's, and from one another."""

import time
from collections.abc import Callable, Mapping
from itertools import combinations
from typing import NamedTuple

from unstale.commands.doctor.findings import Check, Finding

_MAX_SKEW_S = 0.5


class Offset(NamedTuple):
    ahead_s: float
    doubt_s: float


def measure(read_clock: Callable[[], float]) -> Offset:
    """The quickest of a few round trips is the surest."""

    def once() -> Offset:
        asked, theirs, answered = time.time(), read_clock(), time.time()
        return Offset(theirs - (asked + answered) / 2, abs(answered - asked) / 2)

    return min((once() for _ in range(3)), key=lambda offset: offset.doubt_s)


def check_clocks(offsets: Mapping[str, Offset]) -> list[Finding]:
    check = Check("clock.skew", ", ".join(["this host", *offsets]))
    pairs = combinations({**offsets, "this host": Offset(0, 0)}.items(), 2)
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
