"""Says where unstale's own keys lie in Redis, and on a cluster in which slot."""

import binascii
import zlib
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import NamedTuple

VERSION = 1
SLOTS = 16384


class Bucket(NamedTuple):
    """Keeps guarded entries with their own stamps, checkpoints and watermarks, all in one slot."""

    slot: int
    start: str

    def key(self, name: str) -> str:
        return self.start + name


@dataclass(frozen=True)
class Layout:
    namespace: str = "unstale"
    tag_prefix: str = "tag:"

    @property
    def own(self) -> str:
        """Returns the start of unstale's own keys, which no plain name may reach.

        The rest of the namespace is the application's, whose keys often start with the same word.
        """
        return f"{self.namespace}:v{VERSION}:"

    def buckets(self, in_cluster: int) -> list[Bucket]:
        """Returns one bucket for a single Redis. The first keeps what exists once, like sweeps."""
        start = self.own
        if not in_cluster:
            return [Bucket(0, start)]
        if "{" in start:
            raise ValueError(
                "on a cluster the namespace may hold no {, which would begin a hash tag"
            )
        return [Bucket(slot_of(tag), f"{start}{{{tag}}}:") for tag in _hash_tags(in_cluster)]


def bucket_of(key: str, buckets: list[Bucket]) -> Bucket:
    if len(buckets) == 1:
        return buckets[0]
    return buckets[zlib.crc32(key.encode()) % len(buckets)]


def slot_of(key: str | bytes) -> int:
    name = key.encode() if isinstance(key, str) else key
    tag, closed, _ = name.partition(b"{")[2].partition(b"}")
    return binascii.crc_hqx(tag if tag and closed else name, 0) % SLOTS


@cache
def _hash_tags(buckets: int) -> list[str]:
    """Finds, for each equal range of slots, the lowest number that hashes to its middle eighth."""
    found: dict[int, str] = {}
    numbers = map(str, count())
    while len(found) < buckets:
        bucket, sixteenth = divmod(slot_of(tag := next(numbers)) * buckets * 16 // SLOTS, 16)
        if sixteenth in (7, 8):
            found.setdefault(bucket, tag)
    return [found[bucket] for bucket in range(buckets)]
