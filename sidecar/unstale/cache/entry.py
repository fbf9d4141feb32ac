"""A guarded entry as Redis holds it, and what can be said of it. Times are Redis's, in µs."""

import zlib
from collections.abc import Mapping

import msgspec

from unstale.store import watermark

HEADER_BYTES = 18
GONE = b""
"""In place of a stamp that is known to have been deleted."""

Identity = tuple[str | None, ...]
Held = Mapping[str, bytes | None]
"""What one MGET found, by name within the layout."""


class Entry(msgspec.Struct, array_like=True, gc=False):
    """Stored as an array: add fields only at the end, with defaults."""

    stamps: dict[str, bytes]
    sources: frozenset[str]
    began: int
    loaded_to: int
    """By its load alone, it reflects every commit that finished before this."""
    lag: int
    is_doubtful: bool
    """A stamp was taken late, and may have been deleted while the load ran."""
    expires: int
    identity: Identity | None = None
    """A decorated function's return type and arguments, for different ones can spell one key."""
    codec: str = ""
    payload: bytes = b""

    def is_live(self, held: Held) -> bool:
        return self.stamps.items() <= held.items()

    def vouched_to(self, held: Held, readers_sources: frozenset[str]) -> int:
        """A live entry reflects every commit that finished before this."""
        if self.is_doubtful:
            return self.loaded_to
        oldest = None
        for source in self.sources | readers_sources:
            mark = watermark.parse(held[watermark.name(source)])
            if mark is None or self.lag > mark.settle_ms * 1000:
                return self.loaded_to
            if oldest is None or mark.at_ms < oldest:
                oldest = mark.at_ms
        return oldest * 1000 if oldest and oldest * 1000 > self.loaded_to else self.loaded_to


_decode = msgspec.msgpack.Decoder(Entry).decode


def encode(entry: Entry) -> bytes:
    """The scripts read the header: the format's version, and when the load began."""
    body = msgspec.msgpack.encode(entry)
    return b"u1%016d%b%b" % (entry.began, zlib.crc32(body).to_bytes(4), body)


def decode(stored: bytes) -> Entry | None:
    """None for anything that `encode` did not write."""
    body = memoryview(stored)[HEADER_BYTES + 4 :]
    if stored[:2] != b"u1" or not stored.startswith(zlib.crc32(body).to_bytes(4), HEADER_BYTES):
        return None
    try:
        return _decode(body)
    except msgspec.MsgspecError:
        return None


def created(stamp: bytes) -> int:
    return int(stamp.split()[0])
