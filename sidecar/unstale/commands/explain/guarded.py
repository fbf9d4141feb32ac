"""Whether a guarded read would hit, and the facts behind that. Pure. Times are Redis's."""

from collections.abc import Collection
from dataclasses import dataclass

from unstale.cache.clock import us
from unstale.cache.entry import Entry
from unstale.commands.explain.inspection import Snapshot
from unstale.store import stamps, watermark

_CLOCK_SKEW_US = 50_000  # The library's default. Redis does not know a reader's own.


@dataclass(frozen=True)
class Stored:
    loaded_ms: int
    age_s: float
    expires_in_s: float
    value_bytes: int
    sources: list[str]
    tags: list[str]
    inner_keys: list[str]
    """Of the cached functions that its loader called."""
    stamps: dict[str, str]
    """Each `matches`, is `deleted`, or was deleted and then `replaced` by a later load."""
    watermark_ages_s: dict[str, float | None]


@dataclass(frozen=True)
class Verdict:
    hit: bool
    cause: str | None
    """Of a miss, as the library reports it."""
    why: str


def describe(key: str, seen: Snapshot) -> Stored | None:
    if (entry := seen.entry) is None:
        return None
    marks = {each: watermark.parse(seen.held[watermark.name(each)]) for each in _sources(entry)}
    return Stored(
        loaded_ms=entry.began_us // 1000,
        age_s=_seconds(seen.now_us - entry.began_us),
        expires_in_s=_seconds(entry.expires_us - seen.now_us),
        value_bytes=len(entry.payload),
        sources=list(marks),
        tags=_named(entry, stamps.TAG),
        inner_keys=[each for each in _named(entry, stamps.KEY) if each != key],
        stamps={name: _state(entry, name, seen) for name in sorted(entry.stamps)},
        watermark_ages_s={
            source: _seconds(seen.now_us - mark.at_ms * 1000) if mark else None
            for source, mark in marks.items()
        },
    )


def judge(seen: Snapshot, wanted: Collection[str], budget_s: float) -> Verdict:
    """For a reader with the entry's own sources and codec, who declares the stamps `wanted`."""
    entry = seen.entry
    if budget_s == 0:
        return Verdict(False, "bypassed", "a budget of 0 always calls the loader")
    if seen.holds:
        prefix = max(seen.holds, key=seen.holds.__getitem__)
        left_s = _seconds(seen.holds[prefix] * 1000 - seen.now_us)
        why = f"{prefix.removeprefix(stamps.PREFIX)}* is on hold for another {left_s:g} s"
        return Verdict(False, "held", f"{why}, so reads bypass the cache")
    if entry is None:
        if seen.is_stored:
            return Verdict(False, "corrupt", "what Redis holds is not an entry that can be read")
        return Verdict(False, "absent", "there is no entry")
    if lacking := sorted(set(wanted) - entry.stamps.keys()):
        return Verdict(False, "mismatch", f"the entry was stored without {', '.join(lacking)}")
    if not entry.is_live(seen.held):
        gone = [name for name in sorted(entry.stamps) if _state(entry, name, seen) != "matches"]
        listed = ", ".join(gone[:3]) + (f" and {len(gone) - 3:,} more" if gone[3:] else "")
        return Verdict(False, "invalidated", f"{listed} went after its load began")
    fresh_to = entry.vouched_to(seen.held, entry.sources)
    known = f"it is known to be right as of {_seconds(seen.now_us - fresh_to):g} s ago"
    if fresh_to < seen.now_us - us(budget_s) + _CLOCK_SKEW_US:
        why = f"{known}, too long for a budget of {budget_s:g} s; {_why_unvouched(entry, seen)}"
        return Verdict(False, "unvouched", why)
    if entry.expires_us <= seen.now_us:
        return Verdict(False, "expired", "its TTL has passed")
    return Verdict(True, None, f"every stamp matches, and {known} (budget {budget_s:g} s)")


def _why_unvouched(entry: Entry, seen: Snapshot) -> str:
    if entry.is_doubtful:
        return "a stamp was taken after its load began, so no watermark vouches for it"
    oldest = []
    for source in sorted(entry.sources):
        if not source:
            return "it was cached without source=, so no watermark vouches for it"
        if (mark := watermark.parse(seen.held[watermark.name(source)])) is None:
            return f"{source} has no watermark"
        if entry.lag_us > mark.settle_ms * 1000:
            return f"its lag is above the worker's settle of {mark.settle_ms / 1000:g} s"
        oldest.append((mark.at_ms, source))
    return f"the watermark of {min(oldest)[1]} is behind (see unstale status)"


def _state(entry: Entry, name: str, seen: Snapshot) -> str:
    now = seen.held[name]
    return "matches" if now == entry.stamps[name] else "deleted" if now is None else "replaced"


def _named(entry: Entry, kind: str) -> list[str]:
    return sorted(name.removeprefix(kind) for name in entry.stamps if name.startswith(kind))


def _sources(entry: Entry) -> list[str]:
    return sorted(filter(None, entry.sources))


def _seconds(microseconds: int) -> float:
    return round(microseconds / 1e6, 3)
