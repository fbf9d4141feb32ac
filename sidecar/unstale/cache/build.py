"""Makes an entry of what a load returned and depended on. Pure, but for the jitter."""

import random
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from unstale.cache.clock import Reading, monotonic_us, us
from unstale.cache.entry import GONE, Entry, created
from unstale.cache.policy import DEFAULT_BUDGET_S
from unstale.cache.read import Read
from unstale.store.layout import Bucket

MAX_STAMPS = 6000
MAX_VALUE_BYTES = 64 * 1024 * 1024

_random = random.SystemRandom()  # Seeded programs and forks would all draw the same.


class Inherited(NamedTuple):
    """All that a load's inner reads pass on to its entries in one bucket."""

    own: Entry | None
    foreign: Entry | None
    """From other buckets. Only the names of its stamps mean anything in this one."""

    @classmethod
    def into(cls, bucket: Bucket, by_bucket: Mapping[Bucket, Entry]) -> "Inherited":
        others = [entry for each, entry in by_bucket.items() if each != bucket]
        return cls(by_bucket.get(bucket), _fold(others) if others else None)


def entry_for(
    read: Read,
    value: object,
    inherited: Inherited,
    reading: Reading,
    taken: Mapping[str, bytes],
    late: Mapping[str, bytes],
) -> Entry:
    """`taken` are the stamps from before the load, at `reading`; `late` those from after it."""
    policy, snapshot = read.policy, read.snapshot
    began = reading.at_least(snapshot) if snapshot else reading.redis_us
    # A stamp that is older than the load has not been deleted since the load began.
    unproven = {name: late[name] for name in late.keys() - taken.keys()}
    unproven |= taken if snapshot else {}
    entry = Entry(
        stamps={**late, **taken},
        sources=policy.source,
        began=began,
        loaded_to=began - us(policy.lag),
        lag=us(policy.lag),
        is_doubtful=any(created(stamp) >= began - read.skew for stamp in unproven.values()),
        expires=0,
        identity=read.identity,
        codec=read.codec_name,
        payload=dumps(read, value),
    )
    if foreign := inherited.foreign:
        # Its invalidation may have reached this bucket first, and even before this load began.
        known_to = foreign.loaded_to - read.skew
        entry.is_doubtful |= any(created(entry.stamps[name]) >= known_to for name in foreign.stamps)
    ttl = min(policy.ttl, policy.negative_ttl) if policy.negative(value) else policy.ttl
    ttl *= 1 - _random.uniform(0, policy.jitter)
    if entry.is_doubtful:  # A reader without a budget would otherwise trust it for the whole TTL.
        ttl = min(ttl, policy.budget or DEFAULT_BUDGET_S)
    entry.expires = reading.at_least(monotonic_us()) + us(ttl) if ttl else 0
    if inherited.own:
        _inherit(entry, inherited.own)
    if foreign:
        _inherit(entry, msgspec.structs.replace(foreign, stamps={}))
    return entry


def fold_by_bucket(inner: Iterable[tuple[Bucket, Entry]]) -> dict[Bucket, Entry]:
    """Once for a whole batch."""
    grouped = defaultdict(list)
    for bucket, entry in inner:
        grouped[bucket].append(entry)
    return {bucket: _fold(entries) for bucket, entries in grouped.items()}


def _fold(inner: Sequence[Entry]) -> Entry:
    folded = msgspec.structs.replace(inner[0], stamps={})
    for each in inner:
        _inherit(folded, each)
    return folded


def dumps(read: Read, value: object) -> bytes:
    data = read.codec.dumps(value)
    return data.encode() if isinstance(data, str) else data


def _inherit(entry: Entry, inner: Entry) -> None:
    for name, stamp in inner.stamps.items():
        # Of two values of one stamp, at least one has been deleted.
        if entry.stamps.setdefault(name, stamp) != stamp:
            entry.stamps[name] = GONE
    entry.sources |= inner.sources
    entry.loaded_to = min(entry.loaded_to, inner.loaded_to)
    entry.lag = max(entry.lag, inner.lag)
    entry.is_doubtful |= inner.is_doubtful
    entry.expires = min(entry.expires, inner.expires)
