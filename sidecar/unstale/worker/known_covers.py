"""Compares the covers that a source announces, as a list or as a digest, with those it had."""

import hashlib
import operator
from collections.abc import Mapping, Sequence
from functools import reduce

import msgspec

from unstale.rules.sweeps import Cover, Sweep
from unstale.worker.batch import Batch

_FIELD = "parts:"


class KnownCovers:
    """A cover's `rule` changes with any template of its rule, and its `parts` only with its own.

    The hash `covers` has no room for `parts`, since older programs read it. So they are kept in
    the checkpoint, by a hash of their cover. A cover without them is compared by its `rule`.
    """

    def __init__(self, covers: dict[str, set[Cover]], checkpoint: Mapping[str, str]) -> None:
        """It keeps `covers` up to date."""
        self._covers = covers
        self._digests: dict[str, str] = {}
        self._parts = {
            field.removeprefix(_FIELD): msgspec.json.decode(stored, type=dict[int, str])
            for field, stored in checkpoint.items()
            if field.startswith(_FIELD)
        }

    def digest(self, source: str) -> str:
        """Returns what `Covers.digest` in the transform returns for the source's covers."""
        if source not in self._digests:
            hashes = map(_hash, self._covers.get(source, ()))
            self._digests[source] = f"{reduce(operator.xor, hashes, 0):016x}"
        return self._digests[source]

    def learn(self, source: str, listed: Sequence[Mapping[str, str]], batch: Batch) -> set[Sweep]:
        """Adds the list to the batch. Returns the templates that were added, changed or removed."""
        old, new = self._covers.get(source, set()), Cover.all_in(listed)
        old_parts = self._parts.get(source, {})
        parts = {_hash(Cover.of(each)): each["parts"] for each in listed if each.get("parts")}
        if parts != old_parts:
            self._parts[source] = parts
            batch.checkpoint[_FIELD + source] = msgspec.json.encode(parts).decode()
        batch.covers[source] = self._covers[source] = new
        if new == old:
            return set()
        self._digests.pop(source, None)
        either = old_parts | parts
        before, after = (
            {(each.sweep, either.get(_hash(each), each.rule)) for each in covers}
            for covers in (old, new)
        )
        return {sweep for sweep, _ in before ^ after}


def _hash(cover: Cover) -> int:
    text = "\0".join((*cover.sweep, cover.rule))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])
