"""Everything that the library says to Redis. Each method may raise UnavailableError."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from unstale.cache import entry as entries
from unstale.cache.clock import TRUSTED_US, Reading, monotonic_us
from unstale.cache.drivers import Driver
from unstale.cache.entry import Entry, Held
from unstale.errors import UnavailableError, UnstaleError
from unstale.store import holds, stamps, watermark
from unstale.store.invalidation import Invalidator
from unstale.store.layout import Bucket, Layout, bucket_of
from unstale.store.names import Names
from unstale.transport import wire
from unstale.transport.router import Call, Router

# Stamps outlive an entry by this much, so that its next load finds them older than itself.
_STAMP_MARGIN_MS = 60_000


class KeyRequest:
    """One key of a read, and the names that it has within its bucket."""

    __slots__ = ("entry", "header", "key", "stamps", "values")

    def __init__(self, key: str, tags: Sequence[str], version: str) -> None:
        self.key = key
        self.entry = f"e:{version}:{key}"
        self.stamps = stamps.of(key, tags)
        self.header = b""
        """Of the entry as it was last read."""
        self.values: Held = {}
        """What its bucket held then."""

    @property
    def lock(self) -> str:
        return f"l{self.entry[1:]}"


class Taken(NamedTuple):
    reading: Reading
    stamps: list[dict[str, bytes]]


class Obstacle(NamedTuple):
    is_lock: bool
    """Otherwise a new entry."""
    mark: bytes


class Link:
    def __init__(self, driver: Driver, layout: Layout) -> None:
        self._router = Router(driver.topology, driver)
        self._invalidator = Invalidator(self._router, layout, driver.topology.buckets)
        self.buckets = self._invalidator.buckets
        self.reading = Reading(0, -TRUSTED_US, 0)

    def bucket(self, want: KeyRequest) -> Bucket:
        buckets = self.buckets
        return buckets[0] if len(buckets) == 1 else bucket_of(want.key, buckets)

    async def read(
        self, wants: Sequence[KeyRequest], sources: frozenset[str]
    ) -> list[Entry | None]:
        """One round trip to each server; two if an entry depends on more than was declared."""
        buckets = self.buckets
        places = [bucket_of(w.key, buckets) for w in wants] if buckets[1:] else buckets * len(wants)
        names = {each: {holds.NAME, *map(watermark.name, sources)} for each in set(places)}
        for want, bucket in zip(wants, places, strict=True):
            (its := names[bucket]).update(want.stamps)
            its.add(want.entry)
        held, found = await self._get(names), []
        for want, bucket in zip(wants, places, strict=True):
            want.values = held[bucket]
            stored = want.values[want.entry] or b""
            want.header = stored[: entries.HEADER_BYTES]
            found.append(entry := entries.decode(stored))
            if entry and (entry.stamps.keys() != want.stamps or entry.sources != sources):
                names[bucket].update(entry.stamps, map(watermark.name, entry.sources))
        if more := {each: its for each, its in names.items() if len(its) > len(held[each])}:
            # All guards again: after a failover, old stamps must not meet a newer watermark.
            own = {want.entry for want in wants}
            for bucket, again in (
                await self._get({b: its - own for b, its in more.items()})
            ).items():
                held[bucket].update(again)
        return found

    async def take(
        self, wants: Sequence[KeyRequest], owner: str, lock_s: float, life_s: float
    ) -> Taken | Obstacle:
        """Takes every lock or none, so that two batches cannot each wait for the other."""
        names = [list(want.stamps) for want in wants]
        arguments = [owner, _ms(life_s) + _STAMP_MARGIN_MS, _ms(lock_s)]
        calls = [
            _call(self.bucket(want), "take", [want.entry, want.lock, *its], *arguments, want.header)
            for want, its in zip(wants, names, strict=True)
        ]
        asked = monotonic_us()
        try:
            replies = await self._router.send(calls)
        except UnavailableError:
            if lock_s and len(wants) > 1:
                await self._unlock_where_possible(wants, owner)
            raise
        if refusals := sorted(reply for reply in replies if reply[0] != b"taken"):
            if len(refusals) < len(wants):
                await self.unlock(wants, owner)
            return Obstacle(refusals[-1][0] == b"locked", refusals[-1][1])
        reading = Reading(int(replies[-1][1]), asked, monotonic_us())
        pairs = zip(names, replies, strict=True)
        return Taken(reading, [dict(zip(its, reply[2:], strict=True)) for its, reply in pairs])

    async def obstacle(self, wants: Sequence[KeyRequest]) -> Obstacle | None:
        """What `take` would meet, without taking anything."""
        names: dict[Bucket, set[str]] = defaultdict(set)
        for want in wants:
            names[self.bucket(want)].update((want.entry, want.lock))
        by_bucket, found = await self._get(names), []
        for want in wants:
            held = by_bucket[self.bucket(want)]
            if (header := (held[want.entry] or b"")[: entries.HEADER_BYTES]) != want.header:
                found.append(Obstacle(False, header))
            elif owner := held[want.lock]:
                found.append(Obstacle(True, owner))
        return max(found, default=None)

    async def take_late(
        self, names: Mapping[Bucket, set[str]], random: str, life_s: float
    ) -> dict[Bucket, dict[str, bytes]]:
        orders = {bucket: list(its) for bucket, its in names.items()}
        calls = [
            _call(bucket, "take", [its[0], its[0], *its], random, _ms(life_s) + _STAMP_MARGIN_MS, 0)
            for bucket, its in orders.items()
        ]
        pairs = zip(orders.items(), await self._router.send(calls), strict=True)
        return {bucket: dict(zip(its, reply[2:], strict=True)) for (bucket, its), reply in pairs}

    async def store(
        self,
        stored: Mapping[KeyRequest, tuple[Entry, float]],
        locked: Sequence[KeyRequest],
        owner: str,
    ) -> None:
        """Each entry for its seconds. It unlocks too, even if Redis is too full to store."""
        calls = [
            _call(
                self.bucket(want),
                "store",
                [want.entry, *entry.stamps],
                *(entries.encode(entry), _ms(life_s), _ms(life_s) + _STAMP_MARGIN_MS),
            )
            for want, (entry, life_s) in stored.items()
        ]
        calls += [_call(self.bucket(want), "lease", [want.lock], owner, 0) for want in locked]
        if calls:
            await self._router.send(calls)

    async def unlock(self, wants: Sequence[KeyRequest], owner: str) -> None:
        await self.store({}, wants, owner)

    async def invalidate(self, names: Names) -> None:
        tally = await self._invalidator.run(names)
        while tally.unfinished and not tally.forbidden:  # There may be no worker to finish them.
            tally = await self._invalidator.run(found=(tally.unfinished, ()))
        if tally.forbidden:
            raise UnstaleError("Redis's ACL forbids some of the plain keys")

    async def now(self) -> int:
        (reply,) = await self._router.fetch([(self.buckets[0].slot, ("TIME",))])
        return wire.microseconds(reply)

    async def _unlock_where_possible(self, wants: Sequence[KeyRequest], owner: str) -> None:
        """One primary that fails must not leave a batch's locks on the others."""
        for _, some in groupby(sorted(wants, key=self.bucket), key=self.bucket):
            with suppress(UnavailableError):
                await self.unlock(list(some), owner)

    async def _get(self, names: Mapping[Bucket, set[str]]) -> dict[Bucket, dict[str, Any]]:
        asked = monotonic_us()
        calls: list[Call] = [
            (slot, ("MGET", *[start + name for name in its]))
            for (slot, start), its in names.items()
        ]
        if asked - self.reading.asked < TRUSTED_US:
            replies = await self._router.fetch(calls)
        else:
            now, *replies = await self._router.fetch([(calls[0][0], ("TIME",)), *calls])
            self.reading = Reading(wire.microseconds(now), asked, monotonic_us())
        pairs = zip(names.items(), replies, strict=True)
        return {bucket: dict(zip(its, values, strict=True)) for (bucket, its), values in pairs}


def _call(bucket: Bucket, script: str, names: Iterable[str], *arguments: Any) -> Call:
    return bucket.slot, wire.script(script, list(map(bucket.key, names)), arguments)


def _ms(seconds: float) -> int:
    return math.ceil(seconds * 1000)
