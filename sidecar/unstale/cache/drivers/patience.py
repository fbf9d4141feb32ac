"""Times out a wait for Redis, without counting the time for which the event loop was blocked.

After a pause, asyncio runs an overdue timer before the task that has its reply. redis-py's own
timeouts would then report a healthy Redis as down.
"""

import asyncio

import redis

_TICKS = 4


class Patience:
    """Raises redis-py's TimeoutError in its block. A pause of any length counts as one tick."""

    def __init__(self, timeout_s: float | None, *, only_watches: bool = False) -> None:
        self._tick_s, self._only_watches = (timeout_s or 0) / _TICKS, only_watches
        self._timer: asyncio.TimerHandle | None = None
        self._is_over = self.saw_pause = False
        self.renew()

    def renew(self) -> None:
        self._ticks_left = _TICKS

    def __enter__(self) -> "Patience":
        if self._tick_s and (task := asyncio.current_task()):
            self._task, self._cancellations = task, task.cancelling()
            self._timer = task.get_loop().call_later(self._tick_s, self._tick)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self._timer:
            self._timer.cancel()
        is_only_cause = self._is_over and self._task.uncancel() <= self._cancellations
        if is_only_cause and kind is asyncio.CancelledError:
            raise redis.TimeoutError("Timeout waiting for a reply") from None

    def _tick(self) -> None:
        loop = self._task.get_loop()
        self.saw_pause |= bool(self._timer and loop.time() - self._timer.when() > self._tick_s)
        self._ticks_left -= 1
        if self._ticks_left >= 0 or self._only_watches:
            # After the last tick, the task gets one more turn to take a reply that has come.
            self._timer = loop.call_later(self._tick_s if self._ticks_left else 0, self._tick)
        else:
            self._is_over = True
            self._task.cancel()
