"""Checks Redis's version, its eviction policy and the TTLs of plain keys."""

from collections.abc import Iterator

from unstale.commands.doctor.findings import Check, Finding
from unstale.commands.doctor.redis_facts import Server

_OLDEST = 7
_CLOCK_SKEW_S = 0.05  # The library's default.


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
