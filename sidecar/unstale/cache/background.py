"""Runs the reloads that nobody waits for: of stale entries, and of those about to expire."""

import threading
from collections.abc import Callable, Sequence
from functools import partial

from unstale.cache.drivers import Driver, IsGone, Work
from unstale.cache.forks import ForkSafe
from unstale.cache.freezing import freeze
from unstale.cache.loading import ArgumentsChangedError
from unstale.cache.miss import MissHandler
from unstale.cache.observing import Reporter
from unstale.cache.read import KeyRequest, Read

_REST_AFTER_FAILURE_S = 1.0


class Jobs(ForkSafe):
    """Runs a bounded number of background jobs, with at most one for each entry."""

    def __init__(self, driver: Driver, most: int) -> None:
        self._driver, self._most = driver, most
        super().__init__()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._running: dict[frozenset[str], IsGone] = {}  # It has each job's entries.

    def acceptable(self, requests: Sequence[KeyRequest]) -> list[KeyRequest]:
        """Returns the requests that no job is working on, or none if too many jobs run."""
        for names, is_gone in self._running.copy().items():
            if is_gone():
                self._running.pop(names, None)
        if len(running := self._running.copy()) >= self._most:
            return []
        free = {request.entry_name for request in requests}
        for names in running:
            free -= free & names
        return [request for request in requests if request.entry_name in free]

    def start(
        self, requests: Sequence[KeyRequest], job: Callable[[list[KeyRequest]], Work]
    ) -> list[KeyRequest]:
        """Starts the job on the acceptable requests, and returns those."""
        with self._lock:
            if not (taken := self.acceptable(requests)):
                return []
            names = frozenset(request.entry_name for request in taken)
            self._running[names] = self._driver.watch_caller()
        self._driver.spawn(partial(job, taken), partial(self._running.pop, names, None))
        return taken


class Reloader:
    def __init__(self, driver: Driver, misses: MissHandler, reporter: Reporter, most: int) -> None:
        self._driver, self._misses, self._reporter = driver, misses, reporter
        self._jobs = Jobs(driver, most)

    def reload(self, served: Read, requests: Sequence[KeyRequest]) -> None:
        """Skips what is reloading already, or everything if too much is. A later hit asks again."""
        if not self._jobs.acceptable(requests):
            return
        frozen, read = freeze(served.load), served.again()
        names_are_unchanged = served.names_are_unchanged or (lambda: True)
        read.load = frozen.load
        read.precondition = lambda: frozen.is_unchanged() and names_are_unchanged()
        self._jobs.start(requests, partial(self._reload, read))

    async def _reload(self, read: Read, requests: Sequence[KeyRequest]) -> None:
        label = read.policy.label
        try:
            await self._misses.fill(read, requests, read.policy.lock_ttl)
        except ArgumentsChangedError:
            self._reporter.report("unstored", label, "arguments-changed")
        except Exception as error:
            self._reporter.report("refresh_error", label)
            self._reporter.warn_once(f"reloading {label} in the background raised {type(error)}")
            await self._driver.sleep(_REST_AFTER_FAILURE_S)
