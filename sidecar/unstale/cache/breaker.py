"""Defines the circuit breaker, which rests a database or a Redis that keeps failing."""

from unstale.cache.clock import monotonic_us, us


class Breaker:
    """Opens after some failures in a row, and then lets one try through for each cooldown.

    It has no lock: a race costs at most an extra try.
    """

    def __init__(self, failures: float, cooldown_s: float) -> None:
        self._limit, self._cooldown_us = failures, us(cooldown_s)
        self._failures = self._try_at_us = 0

    @property
    def is_open(self) -> bool:
        return self._failures >= self._limit

    def allows(self) -> bool:
        if not self.is_open:
            return True
        if monotonic_us() < self._try_at_us:
            return False
        self._try_at_us = monotonic_us() + self._cooldown_us
        return True

    def succeeded(self) -> None:
        self._failures = 0

    def failed(self) -> None:
        self._try_at_us = monotonic_us() + self._cooldown_us
        self._failures += 1
