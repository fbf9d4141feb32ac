"""Checks Redis's version, its eviction policy and the TTLs of plain keys."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice

from unstale.commands.doctor.findings import Check, ClockOffset, Finding, measure_clock, unreachable
from unstale.errors import UnstaleError
from unstale.store.keyspace import Keyspace
from unstale.store.layout import Layout
from unstale.transport import wire
from unstale.transport.router import Refusal

_PAGES = 10
_NO_TTL = -1
_MAX_PREFIX = 32
_OLDEST = 7
_CLOCK_SKEW_S = 0.05  # This is the library's default.


@dataclass(frozen=True)
class Server:
    address: str
    info: Mapping[str, str]
    """It comes from a primary that may evict, if any does, and is empty if INFO is denied."""
    sampled: int | None = 0
    """This counts the plain keys that were looked at, or is None if that is denied."""
    without_ttl: Counter[str] = field(default_factory=Counter)
    """Keys count by their first segment, because the rest of a key may be a secret."""
    has_tag_sets: bool = False
    clock: ClockOffset | None = None
    clock_spread_s: float | None = None
    """The clocks of a cluster's primaries are at least this far apart."""


def examine(url: str, layout: Layout, clocks: dict[str, ClockOffset]) -> Iterator[Finding]:
    """Adds Redis's clock to `clocks`."""
    try:
        server = _read(url, layout)
    except UnstaleError as error:
        yield unreachable("redis", error, "UNSTALE_REDIS_URL")
        return
    yield from check_redis(server)
    clocks |= {"Redis": server.clock} if server.clock else {}


def _read(url: str, layout: Layout) -> Server:
    """Makes a bounded number of short calls, and none of CONFIG, which is often denied."""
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


def _clock(redis: Keyspace, primary: str) -> ClockOffset:
    return measure_clock(lambda: wire.microseconds(redis.ask(primary, "TIME")) / 1e6)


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


def check_redis(server: Server) -> Iterator[Finding]:
    for name, needs, judge in (
        ("redis.version", "redis_version", _version),
        ("redis.eviction", "maxmemory_policy", _eviction),
    ):
        check = Check(name, server.address)
        is_shown = needs in server.info
        yield judge(check, server) if is_shown else check.skipped("INFO is denied", "allow INFO")
    yield _ttls(Check("redis.ttl", server.address), server)
    if server.clock_spread_s is not None:
        yield _clocks(Check("redis.clocks", server.address), server.clock_spread_s)


def _clocks(check: Check, spread_s: float) -> Finding:
    if spread_s <= _CLOCK_SKEW_S:
        return check.ok(f"the primaries agree within {_CLOCK_SKEW_S} s")
    return check.error(
        f"the primaries' clocks are {spread_s:.2f} s apart, which reads may be stale beyond budget",
        "keep them in step with NTP, or raise every Cache's clock_skew",
    )


def _version(check: Check, server: Server) -> Finding:
    version = str(server.info["redis_version"])
    major = version.partition(".")[0]
    if major.isdecimal() and int(major) < _OLDEST:
        problem = f"{version} cannot run the scripts that invalidate"
        return check.error(problem, f"upgrade to Redis {_OLDEST} or later, or to Valkey")
    valkey = server.info.get("valkey_version")
    return check.ok(f"Valkey {valkey}" if valkey else version)


def _eviction(check: Check, server: Server) -> Finding:
    policy = server.info["maxmemory_policy"]
    if policy == "noeviction":
        return check.ok(policy)
    risk = f"{policy} can evict a tag set and keep its keys, which then outlive their invalidation"
    remedy = "set maxmemory-policy to noeviction, or use only guarded reads"
    if not int(server.info.get("maxmemory", 0)):
        return check.warning(f"once maxmemory is set, {risk}", remedy)
    if not server.has_tag_sets:
        return check.warning(f"{risk}; none was seen, and guarded entries are safe", remedy)
    return check.error(risk, remedy)


def _ttls(check: Check, server: Server) -> Finding:
    if server.sampled is None:
        return check.skipped("SCAN or PTTL is denied", "allow both")
    if not server.without_ttl:
        return check.ok(f"none of {server.sampled:,} sampled plain keys lacks a TTL")
    starts = ", ".join(f"{count:,} {start}" for start, count in server.without_ttl.most_common(3))
    return check.warning(
        f"no TTL on {server.without_ttl.total():,} of {server.sampled:,} sampled plain keys "
        f"({starts}), so a missed invalidation would last for ever",
        "give every cached key a TTL",
    )
