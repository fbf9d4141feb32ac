"""Says which stamps an entry depends on, and which one a name or a pattern deletes.

A stamp is a Redis key whose value is its creation time and a random part. This module gives their
names within a bucket.
"""

from collections.abc import Sequence

DEPTH = 4
KEY, TAG, PREFIX = "k:", "t:", "p:"
EVERYTHING = PREFIX


def of(key: str | None, tags: Sequence[str]) -> set[str]:
    """Returns each name's own stamp, those of its first colon prefixes, and that of everything."""
    found = {EVERYTHING} if key is None else {EVERYTHING, KEY + key}
    for tag in tags:
        found.add(TAG + tag)
    for name in tags if key is None else (key, *tags):
        prefix = PREFIX
        for part in name.split(":", DEPTH)[:-1]:
            prefix = f"{prefix}{part}:"
            found.add(prefix)
    return found


def under(prefix: str) -> str:
    """Returns the narrowest stamp that every name with this start depends on."""
    return PREFIX + "".join(f"{part}:" for part in prefix.split(":", DEPTH)[:-1])


def created_us(stamp: bytes) -> int:
    """Returns the time at which `lua/take.lua` gave a stamp this value."""
    return int(stamp.split()[0])
