"""Handles a miss: takes the stamps, calls the loader, and stores the value with its stamps."""

import random
import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import msgspec

from unstale.cache.backend import Backend, Conflict, Storing, TakenStamps
from unstale.cache.clock import ClockReading, monotonic_us, us
from unstale.cache.drivers import Driver
from unstale.cache.entry import GONE, Entry
from unstale.cache.load_queue import Slot
from unstale.cache.loading import LoadRunner
from unstale.cache.observing import Reporter
from unstale.cache.policy import DEFAULT_BUDGET_S
from unstale.cache.reach import Loaded, Proof, Reach
from unstale.cache.read import KeyRequest, Read
from unstale.cache.scope import Load
from unstale.errors import UnavailableError
from unstale.store import stamps
from unstale.store.layout import Bucket

MAX_STAMPS = 6000
MAX_VALUE_BYTES = 64 * 1024 * 1024
# What a batch's loader finds goes into each of its entries.
_MAX_FOUND_IN_BATCH = 200_000

_random = random.SystemRandom()  # Seeded programs and forks would all draw the same.


class MissHandler:
    def __init__(
        self, driver: Driver, backend: Backend, runner: LoadRunner, reach: Reach, reporter: Reporter
    ) -> None:
        self._driver, self._backend, self._runner = driver, backend, runner
        self._reach, self._reporter = reach, reporter

    async def fill(
        self, read: Read, requests: Sequence[KeyRequest], lock_s: float
    ) -> Conflict | None:
        """Loads into `read.results`, unless it asks for locks and another load is in the way."""
        owner, policy = secrets.token_hex(8), read.policy
        if read.outer and read.outer.owns_any_lock({request.lock_name for request in requests}):
            lock_s = 0  # The lock's owner is waiting for this very read.
        locked, keys = requests if lock_s else (), [request.key for request in requests]
        for request in requests:
            read.note_holds(request.values)
            bucket = self._backend.bucket(request)
            request.stamps |= self._reach.respelled(read, bucket, request.key, request.tags)
        try:
            with self._runner.slot(read, keys) as slot:
                taken = await self._begin(read, requests, slot, owner, lock_s)
                if isinstance(taken, Conflict):
                    return taken
                if taken is None and read.outer:
                    read.outer.is_storable = False
                load = await self._runner.call(
                    read, keys, slot, {request.lock_name for request in locked}
                )
            if taken is None:
                return None
            try:
                entries = await self._entries(read, requests, load, taken)
                await self._backend.store(kept := _unexpired(read, entries, taken), locked, owner)
                read.progress.is_stored = len(kept) == len(requests)
            except UnavailableError:
                self._reporter.report("redis_error", policy.label)
                entries = {}
        except GeneratorExit:
            raise  # The event loop has gone, so nothing can be awaited. The locks expire.
        except BaseException:
            await self._driver.shield(self._unlock(locked, owner))
            raise
        if read.outer:
            read.outer.inner.extend(
                (self._backend.bucket(request), entries[request]) for request in entries
            )
            read.outer.is_storable &= len(entries) == len(requests)
        return None

    async def load_only(self, read: Read, requests: Sequence[KeyRequest]) -> None:
        """The values have no stamps, so neither they nor anything made of them can be stored."""
        if read.outer:
            read.outer.is_storable = False
        await self._runner.run(read, [request.key for request in requests])

    async def _begin(
        self, read: Read, requests: Sequence[KeyRequest], slot: Slot, owner: str, lock_s: float
    ) -> TakenStamps | Conflict | None:
        """Gets the slot, the stamps and the locks, or meets a conflict. None means Redis failed.

        It never waits for a slot while it owns a lock, for a slot's owner may need that key.
        Nor does it queue when another's load would do, for the wait may end in OverloadedError.
        """
        queue, life_s, is_admitted = self._runner.queue, read.policy.ttl + read.policy.stale, False
        taken: TakenStamps | Conflict | None = None
        rank = read.progress.rank
        try:
            if queue.has_room(slot):
                taken = await self._backend.take(requests, owner, lock_s, life_s)
                if lock_s and isinstance(taken, TakenStamps) and not queue.request(slot, rank):
                    await self._backend.unlock(requests, owner)
                    taken = None
            elif lock_s:
                taken = await self._backend.find_conflict(requests)
            if taken is None:
                await self._runner.admit(read, slot)
                is_admitted = True
                taken = await self._backend.take(requests, owner, lock_s, life_s)
        except UnavailableError:
            self._reporter.report("redis_error", read.policy.label)
            taken = None
        if not is_admitted and not isinstance(taken, Conflict):
            await self._runner.admit(read, slot)
        return taken

    async def _entries(
        self, read: Read, requests: Sequence[KeyRequest], load: Load, taken: TakenStamps
    ) -> dict[KeyRequest, Entry]:
        """Takes the stamps that the load found, and returns the entries that may be stored."""
        late_names, by_bucket = stamps.of(None, load.tags), _merge_by_bucket(load.inner)
        found = len(late_names.union(*(each.stamps for each in by_bucket.values())))
        if not load.is_storable or not by_bucket.keys() <= set(self._backend.buckets):
            return self._unstored(read, "inner-without-stamps")
        if found > MAX_STAMPS or found * len(requests) > _MAX_FOUND_IN_BATCH:
            return self._unstored(read, "too-many-tags")
        before: dict[Bucket, dict[KeyRequest, dict[str, bytes]]] = defaultdict(dict)
        for request, its in zip(requests, taken.stamps, strict=True):
            before[self._backend.bucket(request)][request] = its
        inherited = {bucket: Inherited.into(bucket, by_bucket) for bucket in before}
        lacking = {}
        for bucket, (_, foreign) in inherited.items():
            respelled = self._reach.respelled(read, bucket, None, load.tags)
            names = late_names.union(respelled, foreign.stamps if foreign else ())
            if not all(names <= its.keys() for its in before[bucket].values()):
                lacking[bucket] = names
        life_s = read.policy.ttl + read.policy.stale
        late = (
            await self._backend.take_late(lacking, secrets.token_hex(8), life_s) if lacking else {}
        )
        sources = read.policy.source.union(*(each.sources for each in by_bucket.values()))
        entries = {}
        for bucket, its_before in before.items():
            its_late = late.get(bucket, {})
            every = {request: its_late | its for request, its in its_before.items()}
            loaded = Loaded(bucket, every, sources, load.tags, bool(load.inner), taken.clock)
            for request, proof in (await self._reach.check(read, loaded)).items():
                value, its = read.results[request.key], its_before[request]
                entry = build_entry(
                    read, value, inherited[bucket], taken.clock, its, its_late, proof
                )
                if len(entry.payload) > MAX_VALUE_BYTES:
                    self._unstored(read, "too-large")
                elif not read.holds.isdisjoint(entry.stamps):
                    self._unstored(read, "held")
                else:
                    entries[request] = entry
        return entries

    def _unstored(self, read: Read, cause: str) -> dict[KeyRequest, Entry]:
        self._reporter.report("unstored", read.policy.label, cause)
        return {}

    async def _unlock(self, requests: Sequence[KeyRequest], owner: str) -> None:
        with suppress(UnavailableError):
            await self._backend.unlock(requests, owner)


def _unexpired(
    read: Read, entries: dict[KeyRequest, Entry], taken: TakenStamps
) -> dict[KeyRequest, Storing]:
    """Returns the entries that have not expired, with the seconds that Redis is to keep each."""
    now_us = taken.clock.at_most(monotonic_us())
    return {
        request: Storing(
            entry,
            (entry.expires_us - now_us) / 1e6 + read.policy.stale,
            read.policy.negative(read.results[request.key]),
        )
        for request, entry in entries.items()
        if entry.expires_us > now_us
    }


class Inherited(NamedTuple):
    """Sums up what a load's inner reads pass on to its entries in one bucket."""

    own: Entry | None
    foreign: Entry | None
    """This part comes from other buckets, so only the names of its stamps mean anything here."""

    @classmethod
    def into(cls, bucket: Bucket, by_bucket: Mapping[Bucket, Entry]) -> "Inherited":
        others = [entry for each, entry in by_bucket.items() if each != bucket]
        return cls(by_bucket.get(bucket), _merge(others) if others else None)


def build_entry(
    read: Read,
    value: object,
    inherited: Inherited,
    clock: ClockReading,
    taken: Mapping[str, bytes],
    late: Mapping[str, bytes],
    proof: Proof = Proof.SOUND,
) -> Entry:
    """Builds an entry. The `taken` stamps date from `clock`, before the load; `late` from after."""
    policy, terms, snapshot_us = read.policy, read.terms, read.snapshot_us
    began_us = clock.at_least(snapshot_us) if snapshot_us else clock.redis_us
    # A stamp that is older than the load has not been deleted since the load began. An inherited
    # stamp needs that proof too, as it may be all that covers what this loader read before it.
    after = chain(late.items(), inherited.own.stamps.items() if inherited.own else ())
    unproven = [stamp for name, stamp in after if name not in taken and stamp != GONE]
    unproven += taken.values() if snapshot_us else ()
    entry = Entry(
        stamps={**late, **taken},
        sources=policy.source,
        began_us=began_us,
        loaded_to_us=began_us - us(policy.lag),
        lag_us=us(policy.lag),
        is_doubtful=proof is Proof.DOUBTFUL
        or any(stamps.created_us(stamp) >= began_us - terms.skew_us for stamp in unproven),
        expires_us=0,
        identity=terms.identity,
        codec=terms.codec,
        payload=read.dumps(value),
        own_sources=policy.source,
    )
    if foreign := inherited.foreign:
        # Its invalidation may have reached this bucket first, and even before this load began.
        known_to_us = foreign.loaded_to_us - terms.skew_us
        entry.is_doubtful |= any(
            stamps.created_us(entry.stamps[name]) >= known_to_us for name in foreign.stamps
        )
    ttl_s = min(policy.ttl, policy.negative_ttl) if policy.negative(value) else policy.ttl
    ttl_s *= 1 - _random.uniform(0, policy.jitter)
    if entry.is_doubtful:  # A reader without a budget would otherwise trust it for the whole TTL.
        ttl_s = min(ttl_s, policy.budget or DEFAULT_BUDGET_S)
    entry.expires_us = clock.at_least(monotonic_us()) + us(ttl_s) if ttl_s else 0
    entry.is_doubtful |= proof is Proof.PREMATURE  # Nobody is at fault, so it keeps its TTL.
    if inherited.own:
        _inherit(entry, inherited.own)
    if foreign:
        _inherit(entry, msgspec.structs.replace(foreign, stamps={}))
    return entry


def _merge_by_bucket(inner: Iterable[tuple[Bucket, Entry]]) -> dict[Bucket, Entry]:
    """Merges the inner reads' dependencies for each bucket, so that a batch does it once."""
    grouped = defaultdict(list)
    for bucket, entry in inner:
        grouped[bucket].append(entry)
    return {bucket: _merge(entries) for bucket, entries in grouped.items()}


def _merge(inner: Sequence[Entry]) -> Entry:
    merged = msgspec.structs.replace(inner[0], stamps={})
    for each in inner:
        _inherit(merged, each)
    return merged


def _inherit(entry: Entry, inner: Entry) -> None:
    """Makes `entry` depend on all that `inner` depends on, and no fresher than it."""
    for name, stamp in inner.stamps.items():
        # Of two values of one stamp, at least one has been deleted.
        if entry.stamps.setdefault(name, stamp) != stamp:
            entry.stamps[name] = GONE
    entry.sources |= inner.sources
    entry.loaded_to_us = min(entry.loaded_to_us, inner.loaded_to_us)
    entry.lag_us = max(entry.lag_us, inner.lag_us)
    entry.is_doubtful |= inner.is_doubtful
    entry.expires_us = min(entry.expires_us, inner.expires_us)
