"""A guarded read, from the first look to the last wait."""

from collections.abc import Sequence
from typing import Any

import msgspec

from unstale.cache import scope
from unstale.cache.audit import Audit
from unstale.cache.background import Background
from unstale.cache.clock import monotonic_us, us
from unstale.cache.drivers import Driver
from unstale.cache.entry import Entry, Held
from unstale.cache.filling import Filling
from unstale.cache.gate import Limits
from unstale.cache.link import KeyRequest, Link
from unstale.cache.loading import Loading
from unstale.cache.observing import Reporter, log
from unstale.cache.policy import NO_SOURCE, Policy
from unstale.cache.read import Read
from unstale.errors import UnavailableError, UnstaleError
from unstale.store import watermark
from unstale.store.layout import Layout
from unstale.store.names import Names

# The load that is under way, the next one and their two entries. If none of them served a waiter,
# later ones will not either: they fail, or cannot be stored.
_MAX_OBSTACLES = 4
_MIN_PAUSE_S, _MAX_PAUSE_S = 0.002, 0.1


class Flow:
    def __init__(
        self,
        driver: Driver,
        layout: Layout,
        limits: Limits,
        reporter: Reporter,
        has_redis: bool,
        audit_rate: float,
    ) -> None:
        self._driver, self._reporter, self._has_redis = driver, reporter, has_redis
        self._link = Link(driver, layout)
        loading = Loading(driver, limits, reporter)
        self._filling = Filling(driver, self._link, loading, reporter)
        self._audit = (
            Audit(driver, self._link, loading, reporter, audit_rate) if audit_rate else None
        )
        self._background = Background(driver, self._filling, reporter, limits.loads)
        self._sources_seen: set[str] = set()

    async def get(self, read: Read, wants: Sequence[KeyRequest]) -> dict[str, Any]:
        try:
            if not self._has_redis or read.scope.is_bypassed or read.policy.budget == 0:
                await self._go_around(read, wants, "bypassed")
            elif (missing := await self._look(read, wants, is_first=True)) is None:
                await self._go_around(read, wants, "redis")
            elif missing:
                await self._fill(read, missing)
        except BaseException:
            # The outer loader may catch this, and then depends on what the inner one read.
            if read.outer:
                read.outer.is_storable = False
            raise
        return read.results

    async def refresh(self, read: Read, want: KeyRequest) -> Any:
        # Every load under way may have begun before the commit. Without its stamp, it is born dead.
        is_cached = self._has_redis and await self.invalidate(Names(keys={want.key}), read.policy)
        await self._wait_out_lag(read)
        if is_cached and not read.scope.is_bypassed and read.policy.budget != 0:
            await self._filling.fill(read, [want], lock_s=0)
        else:
            await self._filling.load_only(read, [want])
        return read.results[want.key]

    async def invalidate(self, names: Names, policy: Policy) -> bool:
        try:
            if self._has_redis and names:
                await self._link.invalidate(names)
        except UnstaleError as error:
            self._reporter.tell("redis_error", policy.label, "invalidate")
            log.warning("could not invalidate, which is now left to the pipeline: %s", error)
            return False
        return True

    async def token(self, policy: Policy) -> str:
        try:
            return scope.write_token(await self._link.now() + 1 if self._has_redis else scope.NOW)
        except UnavailableError:
            self._reporter.tell("redis_error", policy.label, "token")
            return scope.write_token(scope.NOW)

    async def _look(
        self, read: Read, wants: Sequence[KeyRequest], is_first: bool
    ) -> list[KeyRequest] | None:
        """Serves what it can, and returns the rest; or None if Redis has failed."""
        policy, tell = read.policy, self._reporter.tell
        try:
            entries = await self._link.read(wants, policy.source)
            if not policy.source <= self._sources_seen and policy.budget is not None:
                await self._warn_of_silent_sources(policy, wants[0].values)
        except UnavailableError:
            tell("redis_error", policy.label)
            return None
        if is_first:
            read.fix_floor(self._link.reading)
        missing, ageing = [], []
        for want, entry in zip(wants, entries, strict=True):
            verdict = read.judge(want, entry)
            cause, may_be_stale = verdict.cause, verdict.may_be_stale
            if entry and (may_be_stale or not cause):
                try:
                    read.results[want.key] = read.codec.loads(entry.payload)
                except Exception:
                    cause, may_be_stale = "corrupt", False
            if entry is None or (cause and not may_be_stale):
                missing.append(want)
                if is_first:
                    self._reporter.missed(want.key, policy.label, cause)
                continue
            if is_first or cause:
                tell("stale" if cause else "hit", policy.label, cause)
            if read.outer:
                sources, fresh_to = entry.sources | policy.source, verdict.fresh_to
                inherited = msgspec.structs.replace(entry, loaded_to=fresh_to, sources=sources)
                read.outer.inner.append((self._link.bucket(want), inherited))
            if cause or (policy.refresh_ahead and read.is_near_expiry(entry)):
                ageing.append(want)
        if ageing and read.may_use_background:
            self._background.reload(read, ageing)
        if self._audit and is_first and self._audit.samples(read):
            await self._audit.check(read, _live_hits(read, wants, entries))
        return missing

    async def _fill(self, read: Read, missing: list[KeyRequest]) -> None:
        """Single flight. A waiter reads again whenever there may be something new."""
        await self._wait_out_lag(read)
        lock_s, obstacles, waiting_since = read.policy.lock_ttl, set(), monotonic_us()
        if read.is_held:
            lock_s = 0  # Nothing will be stored for a waiter.
        while obstacle := await self._filling.fill(read, missing, lock_s):
            obstacles.add(obstacle)
            waited = monotonic_us() - waiting_since - read.queued
            if obstacle.is_lock:
                await self._driver.sleep(min(max(waited / 8e6, _MIN_PAUSE_S), _MAX_PAUSE_S))
            else:
                still_missing = await self._look(read, missing, is_first=False)
                if still_missing == []:
                    return
                missing = still_missing or missing
            if len(obstacles) > _MAX_OBSTACLES or waited > 2 * us(lock_s):
                lock_s = 0

    async def _go_around(self, read: Read, wants: Sequence[KeyRequest], cause: str) -> None:
        for want in wants:
            self._reporter.missed(want.key, read.policy.label, cause)
        if self._has_redis:
            await self._wait_out_lag(read)
        await self._filling.load_only(read, wants)

    async def _wait_out_lag(self, read: Read) -> None:
        if read.policy.lag and (wait_s := read.lag_wait_s(self._link.reading)) > 0:
            await self._driver.sleep(wait_s)

    async def _warn_of_silent_sources(self, policy: Policy, held: Held) -> None:
        for source in policy.source - self._sources_seen:
            cost = "so each entry is loaded again once per budget"
            if source == NO_SOURCE:
                self._reporter.warn_once(f"the cache has no source=, {cost}; or set budget=None")
            elif held[watermark.name(source)] is None:
                self._reporter.warn_once(
                    f"no worker has reported a watermark for the source {source!r} to this Redis, "
                    f"{cost}; check its spelling, the namespace and the sidecar's /freshz"
                )
            self._sources_seen.add(source)


def _live_hits(
    read: Read, wants: Sequence[KeyRequest], entries: Sequence[Entry | None]
) -> dict[KeyRequest, Entry]:
    return {
        want: entry
        for want, entry in zip(wants, entries, strict=True)
        if entry
        and want.key in read.results
        and entry.is_live(want.values)
        and not read.judge(want, entry).cause
    }
