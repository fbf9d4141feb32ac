"""Asks Redis what `explain` needs. Every call only reads, and none grows with the size of Redis."""

from collections.abc import Collection, Iterable
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote

from unstale.cache import stored as entries
from unstale.cache.entry import Entry, Values
from unstale.store import holds, watermark
from unstale.store.client import Store
from unstale.store.keyspace import PAGE, literal
from unstale.store.layout import bucket_of, slot_of

_PAGES = 400
SCAN_LIMIT = PAGE * _PAGES
_TRIES = 3


class Snapshot(NamedTuple):
    """Has a guarded entry and all that it depends on, as they were at one moment."""

    now_us: int
    is_stored: bool
    entry: Entry | None
    values: Values
    holds: dict[str, int]
    """Maps the prefix stamp of each hold in force to its end in milliseconds."""


class Inspection(Store):
    def plain(self, key: str) -> tuple[str | None, int | None]:
        """Returns the key's type, and its TTL in milliseconds. Either may be absent."""
        kind, ttl_ms = self._send([(slot_of(key), (verb, key)) for verb in ("TYPE", "PTTL")])
        return None if kind == b"none" else kind.decode(), None if ttl_ms < 0 else ttl_ms

    def tags_listing(self, key: str, likely: Iterable[str]) -> tuple[list[str], bool]:
        """Returns the tags that list the key, `likely` first, and whether it saw every set."""
        start = self.layout.tag_prefix.encode()
        found = self._sets_listing(key, [start + tag.encode() for tag in likely])
        pages = self.pages(self.primaries(), literal(start) + b"*", "TYPE", "set")
        for names in islice(pages, _PAGES):
            found += self._sets_listing(key, names)
        is_complete = next(pages, None) is None
        return sorted({_text(name.removeprefix(start)) for name in found}), is_complete

    def versions(self, key: str) -> list[str]:
        """Returns the versions under which a bounded scan finds a guarded entry for the key."""
        start, end = bucket_of(key, self.buckets).key("e:").encode(), f":{key}".encode()
        pages = self.pages(self.primaries(), literal(start) + b"*" + literal(end))
        found = {name[len(start) : -len(end)] for names in islice(pages, _PAGES) for name in names}
        return sorted(unquote(_text(version)) for version in found if b":" not in version)

    def snapshot(self, key: str, name: str, wanted: Collection[str]) -> Snapshot:
        """`name` is the entry's, and `wanted` the stamps that its reader declares."""
        guards, bucket = set(wanted), bucket_of(key, self.buckets)
        # Only the entry says what it depends on, and a load may replace it between two reads.
        for _ in range(_TRIES):
            names = [name, holds.NAME, *guards]
            (replies,) = self._send([(bucket.slot, ("MGET", *map(bucket.key, names)))])
            values = dict(zip(names, replies, strict=True))
            if entry := entries.decode(values[name] or b"", key):
                guards.update(entry.stamps, map(watermark.name, entry.sources))
            if guards <= values.keys():
                break
        now_us = self.now_ms() * 1000
        in_force = holds.in_force(values[holds.NAME], now_us)
        its = {stamp: end for stamp, end in in_force.items() if stamp in guards}
        is_stored = values[name] is not None
        values = dict.fromkeys(guards) | values
        if entry:
            entries.unseal(entry, values)
        return Snapshot(now_us, is_stored, entry, values, its)

    def _sets_listing(self, key: str, tag_sets: list[bytes]) -> list[bytes]:
        # A tag's key that is not a set holds nothing.
        replies = self.each([("SISMEMBER", name, key) for name in tag_sets])
        return [name for name, reply in zip(tag_sets, replies, strict=True) if reply == 1]


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")
