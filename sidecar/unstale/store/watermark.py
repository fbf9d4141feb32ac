"""Reads a source's watermark. Every commit that finished before it has had its last pass."""

from functools import lru_cache
from typing import NamedTuple


class Watermark(NamedTuple):
    at_ms: int
    """This time is by Redis's clock."""
    settle_ms: int
    """The worker's settle was this long, so the mark vouches for no loader that lags by more."""


def name(source: str) -> str:
    return f"w:{source}"


@lru_cache(maxsize=64)
def parse(stored: bytes | None) -> Watermark | None:
    """Parses what `lua/invalidate.lua` writes. Anything else counts as absent."""
    try:
        at_ms, settle_ms = map(int, (stored or b"").split())
    except ValueError:
        return None
    return Watermark(at_ms, settle_ms)
