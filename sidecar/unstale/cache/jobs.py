"""A bounded number of background jobs, with at most one for each entry."""

import threading
from collections.abc import Callable, Sequence
from functools import partial

from unstale.cache.drivers import Driver, Work
from unstale.cache.forks import ForkSafe
from unstale.cache.link import KeyRequest


class Jobs(ForkSafe):
    def __init__(self, driver: Driver, most: int) -> None:
        self._driver, self._most = driver, most
        super().__init__()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._busy: set[str] = set()
        self._running = 0

    def would_take(self, wants: Sequence[KeyRequest]) -> list[KeyRequest]:
        has_room = self._running < self._most
        return [want for want in wants if has_room and want.entry not in self._busy]

    def start(
        self, wants: Sequence[KeyRequest], job: Callable[[list[KeyRequest]], Work]
    ) -> list[KeyRequest]:
        """Runs it on the wants that `would_take` gives, and returns those."""
        with self._lock:
            if not (taken := self.would_take(wants)):
                return []
            self._busy.update(want.entry for want in taken)
            self._running += 1
        self._driver.spawn(partial(job, taken), partial(self._ended, taken))
        return taken

    def _ended(self, wants: Sequence[KeyRequest]) -> None:
        with self._lock:
            self._busy.difference_update(want.entry for want in wants)
            self._running -= 1
