"""Watches for a step back of Redis's clock, which would make old entries look new.

It needs no Kafka, since a watermark in the future does most harm while the pipeline stalls.
"""

import time
from collections.abc import Iterator

import structlog

from unstale.store import clock
from unstale.store.client import Store
from unstale.worker import metrics

_log = structlog.get_logger()
_CHECK_S = 0.5
_FIRST_PAUSE_S = 1.0
_SLOWEST_MS_PER_S = 999  # Redis's clock may run slow by one part in a thousand.


class ClockWatch:
    """Only one thread may use an instance."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._readings: list[clock.Reading] = []
        self._answered_at = self._check_at = self._scan_at = 0.0
        self._pause_s = _FIRST_PAUSE_S
        self._scan: Iterator[bool] = iter(())
        self._is_scanning = False

    def step(self) -> bool:
        """Returns True while a scan is under way. It may raise UnavailableError."""
        now = time.monotonic()
        if now >= self._check_at:
            self._check(now)
        is_misdated = any(each.now_ms < each.misdated_until_ms for each in self._readings)
        if not is_misdated:
            self._pause_s = _FIRST_PAUSE_S
        elif not self._is_scanning and now >= self._scan_at:
            self._scan, self._is_scanning = clock.delete_future_entries(self._store), True
        if self._is_scanning and not next(self._scan, False):
            # Loads that were under way at the step store their entries later, and ever fewer do.
            self._is_scanning, self._scan_at = False, now + self._pause_s
            self._pause_s *= 2
        return self._is_scanning

    def forget_scan(self) -> None:
        """Call it after an outage, since a cursor means nothing to another server."""
        self._is_scanning = False

    def _check(self, now: float) -> None:
        elapsed_ms = int((now - self._answered_at) * _SLOWEST_MS_PER_S)
        earliest_ms = [each.now_ms + elapsed_ms for each in self._readings]
        self._readings = self._store.check_clocks(earliest_ms or [0] * len(self._store.buckets))
        self._answered_at, self._check_at = time.monotonic(), now + _CHECK_S
        if back_ms := max(each.stepped_back_ms for each in self._readings):
            metrics.WIDENED.labels("clock-step").inc()
            _log.warning("Redis's clock stepped back; invalidating guarded entries", ms=back_ms)
            self._is_scanning, self._scan_at, self._pause_s = False, now, _FIRST_PAUSE_S
