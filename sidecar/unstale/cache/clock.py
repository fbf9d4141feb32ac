"""Bounds Redis's time from a recent reading and a monotonic clock, never from the wall clock."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

# CLOCK_MONOTONIC stands still while a Linux machine is suspended.
_now_ns: Callable[[], int] = (
    partial(time.clock_gettime_ns, time.CLOCK_BOOTTIME)
    if hasattr(time, "CLOCK_BOOTTIME")
    else time.monotonic_ns
)
_MAX_DRIFT = 1000  # Clocks drift by at most one part in this many: twice what NTP may slew.
TRUSTED_US = 1_000_000
"""A read renews a reading that is this old."""


def monotonic_us() -> int:
    return _now_ns() // 1000


def us(seconds: float) -> int:
    return round(seconds * 1_000_000)


class ClockReading(NamedTuple):
    """Redis read its clock somewhere between two moments of ours."""

    redis_us: int
    asked_us: int
    answered_us: int

    def at_most(self, moment_us: int) -> int:
        """Returns the latest time that Redis's clock can show at a moment of ours."""
        elapsed_us = moment_us - self.asked_us
        return self.redis_us + elapsed_us + abs(elapsed_us) // _MAX_DRIFT + 1

    def at_least(self, moment_us: int) -> int:
        """Returns the earliest time that Redis's clock can show at a moment of ours."""
        elapsed_us = moment_us - self.answered_us
        return self.redis_us + elapsed_us - abs(elapsed_us) // _MAX_DRIFT - 1
