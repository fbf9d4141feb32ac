"""A miss: take the stamps, then load, then store."""

import secrets
from collections.abc import Sequence
from contextlib import suppress

from unstale.cache import build
from unstale.cache.clock import monotonic_us
from unstale.cache.drivers import Driver
from unstale.cache.entry import Entry
from unstale.cache.gate import Slot
from unstale.cache.link import KeyRequest, Link, Obstacle, Taken
from unstale.cache.loading import Loading
from unstale.cache.observing import Reporter
from unstale.cache.read import Read
from unstale.cache.scope import Load
from unstale.errors import UnavailableError
from unstale.store import stamps

# What a batch's loader finds goes into each of its entries.
_MAX_FOUND_IN_BATCH = 200_000


class Filling:
    def __init__(self, driver: Driver, link: Link, loading: Loading, reporter: Reporter) -> None:
        self._driver, self._link, self._loading, self._reporter = driver, link, loading, reporter

    async def fill(self, read: Read, wants: Sequence[KeyRequest], lock_s: float) -> Obstacle | None:
        """Loads into `read.results`, unless it asks for the locks and something is in the way."""
        owner, policy = secrets.token_hex(8), read.policy
        if read.outer and read.outer.holds_any({want.lock for want in wants}):
            lock_s = 0  # Its holder is waiting for this very read.
        locked, keys = wants if lock_s else (), [want.key for want in wants]
        slot = self._loading.slot(read, keys)
        try:
            try:
                taken = await self._begin(read, wants, slot, owner, lock_s)
                if isinstance(taken, Obstacle):
                    return taken
                if taken is None and read.outer:
                    read.outer.is_storable = False
                load = await self._loading.call(read, keys, slot, {want.lock for want in locked})
            finally:
                self._loading.gate.release(slot)
            if taken is None:
                return None
            try:
                entries = await self._entries(read, wants, load, taken)
                await self._link.store(_lasting(read, entries, taken), locked, owner)
            except UnavailableError:
                self._reporter.tell("redis_error", policy.label)
                entries = {}
        except GeneratorExit:
            raise  # The event loop has gone, so nothing can be awaited. The locks expire.
        except BaseException:
            await self._driver.shield(self._unlock(locked, owner))
            raise
        if read.outer:
            read.outer.inner.extend((self._link.bucket(want), entries[want]) for want in entries)
            read.outer.is_storable &= len(entries) == len(wants)
        return None

    async def load_only(self, read: Read, wants: Sequence[KeyRequest]) -> None:
        """The values have no stamps, so neither they nor anything made of them can be stored."""
        if read.outer:
            read.outer.is_storable = False
        await self._loading.run(read, [want.key for want in wants])

    async def _begin(
        self, read: Read, wants: Sequence[KeyRequest], slot: Slot, owner: str, lock_s: float
    ) -> Taken | Obstacle | None:
        """Gets the slot, and the stamps and locks unless Redis fails; or meets an obstacle.

        It never waits for a slot while it holds a lock, for a slot's holder may need that key.
        Nor does it queue when another's load would do, for the wait may end in OverloadedError.
        """
        gate, life_s, is_admitted = self._loading.gate, read.policy.ttl + read.policy.stale, False
        taken: Taken | Obstacle | None = None
        try:
            if gate.has_room(slot):
                taken = await self._link.take(wants, owner, lock_s, life_s)
                if lock_s and isinstance(taken, Taken) and not gate.request(slot):
                    await self._link.unlock(wants, owner)
                    taken = None
            elif lock_s:
                taken = await self._link.obstacle(wants)
            if taken is None:
                await self._loading.admit(read, slot)
                is_admitted = True
                taken = await self._link.take(wants, owner, lock_s, life_s)
        except UnavailableError:
            self._reporter.tell("redis_error", read.policy.label)
            taken = None
        if not is_admitted and not isinstance(taken, Obstacle):
            await self._loading.admit(read, slot)
        return taken

    async def _entries(
        self, read: Read, wants: Sequence[KeyRequest], load: Load, taken: Taken
    ) -> dict[KeyRequest, Entry]:
        late_names, by_bucket = stamps.of(None, load.tags), build.fold_by_bucket(load.inner)
        found = len(late_names.union(*(each.stamps for each in by_bucket.values())))
        if not load.is_storable or not by_bucket.keys() <= set(self._link.buckets):
            return self._unstored(read, "inner-without-stamps")
        if found > build.MAX_STAMPS or found * len(wants) > _MAX_FOUND_IN_BATCH:
            return self._unstored(read, "too-many-tags")
        buckets = list(map(self._link.bucket, wants))
        inherited = {bucket: build.Inherited.into(bucket, by_bucket) for bucket in set(buckets)}
        lacking = {}
        for bucket, its in zip(buckets, taken.stamps, strict=True):
            foreign = inherited[bucket].foreign
            if not (names := late_names.union(foreign.stamps if foreign else ())) <= its.keys():
                lacking[bucket] = names
        life_s = read.policy.ttl + read.policy.stale
        late = await self._link.take_late(lacking, secrets.token_hex(8), life_s) if lacking else {}
        entries = {}
        for want, bucket, its in zip(wants, buckets, taken.stamps, strict=True):
            value, its_late = read.results[want.key], late.get(bucket, {})
            entry = build.entry_for(read, value, inherited[bucket], taken.reading, its, its_late)
            if len(entry.payload) > build.MAX_VALUE_BYTES:
                self._unstored(read, "too-large")
            elif not read.holds.isdisjoint(entry.stamps):
                self._unstored(read, "held")
            else:
                entries[want] = entry
        return entries

    def _unstored(self, read: Read, cause: str) -> dict[KeyRequest, Entry]:
        self._reporter.tell("unstored", read.policy.label, cause)
        return {}

    async def _unlock(self, wants: Sequence[KeyRequest], owner: str) -> None:
        with suppress(UnavailableError):
            await self._link.unlock(wants, owner)


def _lasting(
    read: Read, entries: dict[KeyRequest, Entry], taken: Taken
) -> dict[KeyRequest, tuple[Entry, float]]:
    """Those that have not expired already, with the seconds that Redis is to keep each."""
    now = taken.reading.at_most(monotonic_us())
    return {
        want: (entry, (entry.expires - now) / 1e6 + read.policy.stale)
        for want, entry in entries.items()
        if entry.expires > now
    }
