"""An explanation of a key, in words."""

from collections.abc import Iterator, Sequence

from unstale.commands.explain.inspection import SCAN_LIMIT
from unstale.commands.explain.key import Explanation, Plain
from unstale.commands.explain.past import Past
from unstale.commands.tail.work import clock

_LISTED = 20
_APPLIED = {True: "", False: "  (not yet applied)", None: "  (no worker's checkpoint here)"}


def lines(found: Explanation) -> Iterator[str]:
    yield found.key
    for section in (_plain(found.plain), _guarded(found), _rules(found), _past(found.past)):
        yield ""
        yield next(section)
        yield from (f"  {line}" for line in section)


def _plain(plain: Plain) -> Iterator[str]:
    if not plain.cached:
        yield "Plain key: not cached"
    else:
        expiry = "no TTL" if plain.ttl_s is None else f"expires in {plain.ttl_s:,.0f} s"
        yield f"Plain key: cached, a {plain.type}, {expiry}"
    if plain.cached or plain.tags:
        yield f"in the sets of the tags {_some(plain.tags)}" if plain.tags else "in no tag set"
        if not plain.tags_are_complete:
            yield f"other sets may hold it: the search stopped after about {SCAN_LIMIT:,} keys"


def _guarded(found: Explanation) -> Iterator[str]:
    read = found.read
    outcome = "hit" if read.hit else f"miss ({read.cause})"
    yield f"Guarded entry: a read would {outcome}"
    yield read.why
    if found.other_versions:
        versions = _some([f"'{version}'" for version in found.other_versions])
        yield f"it is stored under another --version: {versions}"
    if (entry := found.entry) is None:
        return
    left_s = entry.expires_in_s
    expiry = f"expires in {left_s:,.1f} s" if left_s > 0 else f"expired {abs(left_s):,.1f} s ago"
    yield f"loaded     {clock(entry.loaded_ms)}, {entry.age_s:,.1f} s ago; {expiry}"
    yield f"sources    {_some(entry.sources)}"
    yield f"tags       {_some(entry.tags)}"
    if entry.inner_keys:
        yield f"made from  {_some(entry.inner_keys)}"
    for source, age_s in entry.watermark_ages_s.items():
        yield f"watermark  {source}: {'none' if age_s is None else f'{age_s:,.1f} s old'}"
    broken_first = sorted(entry.stamps.items(), key=lambda stamp: stamp[1] == "matches")
    for name, state in broken_first[:_LISTED]:
        yield f"stamp      {state:<9}{name}"
    if broken_first[_LISTED:]:
        yield f"and {len(broken_first) - _LISTED:,} more stamps, which --json lists"


def _rules(found: Explanation) -> Iterator[str]:
    if found.rules_from is None:
        yield "Rules: unknown"
        yield "no connector file has any, and none is announced in Redis; give --connectors"
        return
    yield f"Rules, {'from the connector files' if found.rules_from == 'files' else 'from Redis'}:"
    for each in found.rules[:_LISTED]:
        rule = f"{each.source}/{each.rule} on {each.table}" if each.rule else each.source
        yield f"{rule}: {each.kind} {each.name} by {each.template}"
    if found.rules[_LISTED:]:
        yield f"and {len(found.rules) - _LISTED:,} more, which --json lists"
    if not found.rules:
        yield "No rule reaches this key or a tag known for it: changing a row will not evict it."
    elif found.unreached_tags:
        yield f"No rule names the tags {_some(found.unreached_tags)}."


def _past(past: Past | None) -> Iterator[str]:
    if past is None:
        yield "Events: unknown, since the topic could not be read"
        return
    extent = "all that it holds" if past.is_whole_topic else "--look-back reads more"
    since = "" if past.back_to_ms is None else f" since {clock(past.back_to_ms)}"
    yield f"Events, in {past.records:,} records of {past.topic}{since} ({extent}):"
    if earlier := past.matched - len(past.last):
        yield f"{earlier:,} earlier, then"
    for seen, is_applied in past.last:
        yield seen.line() + _APPLIED[is_applied]
    if not past.last:
        yield "None named it."
    if past.bad_records:
        yield f"Bad records, which by default invalidate every guarded entry: {past.bad_records:,}."


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if names[_LISTED:] else ""
    return ", ".join(names[:_LISTED]) + more if names else "none"
