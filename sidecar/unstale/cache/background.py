"""Reloads that nobody waits for: of stale entries, and of those about to expire."""

from collections.abc import Sequence
from functools import partial

from unstale.cache import closures
from unstale.cache.drivers import Driver
from unstale.cache.filling import Filling
from unstale.cache.jobs import Jobs
from unstale.cache.link import KeyRequest
from unstale.cache.loading import ArgumentsChangedError
from unstale.cache.observing import Reporter
from unstale.cache.read import Read

_REST_AFTER_FAILURE_S = 1.0


class Background:
    def __init__(self, driver: Driver, filling: Filling, reporter: Reporter, most: int) -> None:
        self._driver, self._filling, self._reporter = driver, filling, reporter
        self._jobs = Jobs(driver, most)

    def reload(self, served: Read, wants: Sequence[KeyRequest]) -> None:
        """Skips what is reloading already, and all if too much is. A later hit asks again."""
        if not self._jobs.would_take(wants):
            return
        frozen, read = closures.freeze(served.load), served.again()
        spells_same = served.spells_same or (lambda: True)
        read.load = frozen.load
        read.precondition = lambda: frozen.is_unchanged() and spells_same()
        self._jobs.start(wants, partial(self._reload, read))

    async def _reload(self, read: Read, wants: Sequence[KeyRequest]) -> None:
        label = read.policy.label
        try:
            await self._filling.fill(read, wants, read.policy.lock_ttl)
        except ArgumentsChangedError:
            self._reporter.tell("unstored", label, "arguments-changed")
        except Exception as error:
            self._reporter.tell("refresh_error", label)
            self._reporter.warn_once(f"reloading {label} in the background raised {type(error)}")
            await self._driver.sleep(_REST_AFTER_FAILURE_S)
