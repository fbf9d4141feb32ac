"""Reads what the checks need to know of Redis, in a bounded number of short calls."""

from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice

from unstale.commands.doctor import clocks
from unstale.store.keyspace import Keyspace
from unstale.store.layout import Layout
from unstale.transport import wire
from unstale.transport.router import Refusal

_PAGES = 10
_NO_TTL = -1
_MAX_PREFIX = 32


@dataclass(frozen=True)
class Server:
    address: str
    info: Mapping[str, str]
    """Of a primary that may evict, if any does. Empty if INFO is denied; CONFIG often is."""
    sampled: int | None = 0
    """Plain keys looked at. None if that is denied."""
    without_ttl: Counter[str] = field(default_factory=Counter)
    """By first segment, because the rest of a key may be a secret."""
    has_tag_sets: bool = False
    clock: clocks.Offset | None = None
    clock_spread_s: float | None = None
    """How far a cluster's primaries are apart, at the least."""


def read_server(url: str, layout: Layout) -> Server:
    """Raises InputError or UnavailableError."""
    with closing(Keyspace(url, layout)) as redis:
        primaries = redis.primaries()
        offsets = [_clock(redis, each) for each in primaries]
        spread_s = max(each.ahead_s - each.doubt_s for each in offsets) - min(
            each.ahead_s + each.doubt_s for each in offsets
        )
        infos = map(redis.info, primaries)
        info = max(infos, key=lambda each: each.get("maxmemory_policy") != "noeviction")
        try:
            sample = _sample(redis, primaries)
        except Refusal:
            sample = None, Counter(), False
        spread = max(spread_s, 0) if primaries[1:] else None
        return Server(redis.address, info, *sample, offsets[0], spread)


def _clock(redis: Keyspace, primary: str) -> clocks.Offset:
    return clocks.measure(lambda: wire.microseconds(redis.ask(primary, "TIME")) / 1e6)


def _sample(redis: Keyspace, primaries: list[str]) -> tuple[int | None, Counter[str], bool]:
    pages = (page for each in primaries for page in islice(redis.pages([each], b"*"), _PAGES))
    keys = set(chain.from_iterable(pages))
    tag_prefix, own = redis.layout.tag_prefix.encode(), redis.layout.own.encode()
    plain = [key for key in keys if not key.startswith((own, tag_prefix))]
    ttls = dict(zip(plain, redis.each([("PTTL", key) for key in plain]), strict=True))
    # An account may be allowed only the keys of the cache.
    known = {key: ttl for key, ttl in ttls.items() if not isinstance(ttl, Refusal)}
    lasting = Counter(_start(key) for key, ttl in known.items() if ttl == _NO_TTL)
    sampled = None if plain and not known else len(known)
    return sampled, lasting, any(key.startswith(tag_prefix) for key in keys)


def _start(key: bytes) -> str:
    first, colon, _ = key[:_MAX_PREFIX].partition(b":")
    return f"{first.decode(errors='replace')}:*" if colon else "other"
