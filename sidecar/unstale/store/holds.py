"""Prefixes under which guarded reads go around the cache. `lua/hold.lua` writes them."""

from collections.abc import Mapping
from functools import lru_cache

import msgspec

NAME = "holds"
MAX_SECONDS = 7 * 86_400


def in_force(stored: bytes | None, now_us: int) -> dict[str, int]:
    """Their ends in milliseconds of Redis's time, by prefix stamp."""
    return {stamp: end for stamp, end in _parse(stored).items() if end * 1000 > now_us}


@lru_cache(maxsize=64)
def _parse(stored: bytes | None) -> Mapping[str, int]:
    try:
        return msgspec.json.decode(stored or b"{}", type=dict[str, int], strict=False)
    except (msgspec.MsgspecError, UnicodeError):
        return {}
