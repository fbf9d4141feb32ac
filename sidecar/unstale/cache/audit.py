"""Compares a sample of hits with what their loaders return now.

A difference alone proves nothing, since its invalidation may be on the way. Once the watermark has
passed the reload, every change that the reload saw has been applied. If the same entry is still
live then, no rule named it.
"""

import copy
import random
from collections.abc import Mapping, Sequence
from functools import partial

from unstale.cache import build, scope, shapes
from unstale.cache.clock import monotonic_us, us
from unstale.cache.drivers import Driver
from unstale.cache.entry import Entry
from unstale.cache.jobs import Jobs
from unstale.cache.link import KeyRequest, Link
from unstale.cache.loading import Loading
from unstale.cache.observing import Reporter, log
from unstale.cache.policy import DEFAULT_BUDGET_S, Policy
from unstale.cache.read import Read
from unstale.errors import UnavailableError

MAX_RECHECKS = 32
# A short budget ends before even a healthy watermark has passed the reload.
_MORE_LOOKS, _BETWEEN_LOOKS_S = 4, 0.5

_random = random.SystemRandom()  # Leaves a seeded program's sequence alone.


class Audit:
    def __init__(
        self, driver: Driver, link: Link, loading: Loading, reporter: Reporter, rate: float
    ) -> None:
        self._driver, self._link, self._loading = driver, link, loading
        self._reporter, self._rate = reporter, rate
        self._rechecks = Jobs(driver, MAX_RECHECKS)

    def samples(self, read: Read) -> bool:
        """Within a snapshot or another loader, a reload may rightly see an older database."""
        return read.may_use_background and _random.random() < self._rate

    async def check(self, served: Read, hits: Mapping[KeyRequest, Entry]) -> None:
        """Reloads while the caller's connection and arguments are good. Raises no Exception."""
        policy = served.policy
        due = [want for want, entry in hits.items() if self._is_old_enough(served, entry)]
        wants = self._rechecks.would_take(due)
        self._tell(policy, "skipped", len(due) - len(wants))
        if not wants:
            return
        try:
            with scope.Block(is_bypassed=True):
                read = served.again()
                if not await self._loading.run_if_idle(read, [want.key for want in wants]):
                    self._tell(policy, "skipped", len(wants))
                    return
            seen_to = self._link.reading.at_most(monotonic_us()) + read.skew
            # Copies, because a look changes a want's header and a reload may be using it.
            differing = [copy.copy(want) for want in wants if _differs(read, want, hits[want])]
        except Exception as error:
            self._tell(policy, "failed", len(wants))
            self._reporter.warn_once(f"auditing {policy.label} raised {type(error)}")
            return
        self._tell(policy, "match", len(wants) - len(differing))
        budget_s = DEFAULT_BUDGET_S if policy.budget is None else policy.budget
        wait_s = budget_s + policy.lag + read.skew / 1e6
        taken = self._rechecks.start(differing, partial(self._recheck, policy, wait_s, seen_to))
        self._tell(policy, "skipped", len(differing) - len(taken))

    def _is_old_enough(self, read: Read, entry: Entry) -> bool:
        """Until then, another replica may not have reached what the entry's load saw."""
        lag = max(entry.lag, us(read.policy.lag))
        return not lag or self._link.reading.at_least(read.begun) >= entry.began + lag + read.skew

    async def _recheck(
        self, policy: Policy, wait_s: float, seen_to: int, wants: Sequence[KeyRequest]
    ) -> None:
        for pause_s in [wait_s, *[_BETWEEN_LOOKS_S] * _MORE_LOOKS]:
            await self._driver.sleep(pause_s)
            try:
                if not (wants := await self._look(policy, seen_to, wants)):
                    return
            except UnavailableError:
                self._tell(policy, "failed", len(wants))
                return
        self._tell(policy, "unvouched", len(wants))

    async def _look(
        self, policy: Policy, seen_to: int, wants: Sequence[KeyRequest]
    ) -> list[KeyRequest]:
        """Returns those that the watermark has yet to decide."""
        headers = [want.header for want in wants]
        entries = await self._link.read(wants, policy.source)
        wrong, undecided = [], []
        for want, header, entry in zip(wants, headers, entries, strict=True):
            if entry is None or want.header != header or not entry.is_live(want.values):
                self._tell(policy, "changed", 1)
            elif entry.vouched_to(want.values, policy.source) >= seen_to:
                wrong.append(want)
            else:
                undecided.append(want)
        if wrong:
            log.warning(
                "audit of %s: the entry %.256r%s differs from what its loader returns, and nothing "
                "invalidated it within the budget; check that rules cover what the loader reads",
                policy.label,
                wrong[0].key,
                f" (and {len(wrong) - 1:,} more)" if wrong[1:] else "",
            )
            self._tell(policy, "mismatch", len(wrong))
        return undecided

    def _tell(self, policy: Policy, cause: str, count: int) -> None:
        for _ in range(count):
            self._reporter.tell("audit", policy.label, cause)


def _differs(read: Read, want: KeyRequest, entry: Entry) -> bool:
    """Both go through the codec, which may not give back what it got."""
    payload = build.dumps(read, read.results[want.key])
    if payload == entry.payload:
        return False
    cached, fresh = read.codec.loads(entry.payload), read.codec.loads(payload)
    return not (cached == fresh or shapes.same(cached, fresh))
