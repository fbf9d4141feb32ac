"""Cuts an invalidation into short calls of `lua/invalidate.lua`, for every bucket."""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import Any

import msgspec

from unstale.rules.sweeps import Sweep
from unstale.store import watermark
from unstale.store.checkpoint import Advance, CheckpointMovedError, LastPass
from unstale.store.key_by_key import CHUNK, KeyByKeyDeleter, Tally, send_each
from unstale.store.layout import Bucket, Layout
from unstale.store.names import Names
from unstale.transport import wire
from unstale.transport.router import Call, Refusal, Router
from unstale.transport.wire import Key

NAMES_PER_CALL = 256
_CHORE_CHUNK = 100
"""Draining and sweeping go on for long, so their calls set the applications' p99."""

Found = tuple[Iterable[Key], Iterable[Key]]
"""Tag sets and plain keys by their names in Redis. They have no stamps."""


@dataclass
class _Work:
    """What one bucket has still to do."""

    index: int
    stamps: list[str]
    chunk: int
    sets: list[Key] = field(default_factory=list)
    keys: list[Key] = field(default_factory=list)
    sweeps: list[Sweep] = field(default_factory=list)
    undrained: list[Key] = field(default_factory=list)
    drained: list[Key] = field(default_factory=list)
    sets_sent: list[Key] = field(default_factory=list)

    @property
    def has_more(self) -> bool:
        return any((self.stamps, self.sets, self.keys, self.sweeps, self.undrained, self.drained))


class Invalidator:
    def __init__(self, router: Router, layout: Layout, buckets_in_cluster: int) -> None:
        self._router, self._layout, self._is_cluster = router, layout, bool(buckets_in_cluster)
        self.buckets = layout.buckets(buckets_in_cluster)

    async def run(
        self,
        names: Names | None = None,
        *,
        found: Found = ((), ()),
        last_pass: LastPass | None = None,
        itemize: bool = False,
    ) -> Tally:
        """In a last pass each call checks its bucket's checkpoint, and the last one advances it."""
        names, tally = names or Names(), Tally()
        # First: of a raise and a delete that come together, the delete is always safe.
        await self._raise(names.epochs, tally)
        delete = partial(
            self._delete, names, list(found[0]), list(found[1]), last_pass, itemize, tally
        )
        try:
            await delete(key_by_key=self._is_cluster)
        except Refusal as refusal:
            # One name that the account may not touch must not stop all that follow it.
            if self._is_cluster or not refusal.is_of_a_key:
                raise
            await delete(key_by_key=True)
        return tally

    async def run_to_end(self, names: Names) -> Tally:
        """Also drains the tag sets that one run leaves unfinished, and returns the last tally."""
        tally = await self.run(names)
        while tally.unfinished and not tally.forbidden:
            tally = await self.run(found=(tally.unfinished, ()))
        return tally

    async def _delete(
        self,
        names: Names,
        found_sets: list[Key],
        found_keys: list[Key],
        last_pass: LastPass | None,
        itemize: bool,
        tally: Tally,
        *,
        key_by_key: bool,
    ) -> None:
        stamps = names.stamps()
        chunk = CHUNK if names else _CHORE_CHUNK
        works = [_Work(index, stamps.copy(), chunk) for index in range(len(self.buckets))]
        home = works[0]
        home.sets = [*found_sets, *(self._layout.tag_prefix + tag for tag in names.tags)]
        home.keys, home.sweeps = [*found_keys, *names.keys], list(names.sweeps)
        if key_by_key:
            # Before the checkpoints: a replica that has its bucket's then has these deletes too.
            await KeyByKeyDeleter(self._router, self._layout, tally, itemize).delete(
                home.sets, home.keys
            )
            home.sets, home.keys, home.undrained = [], [], list(tally.unfinished)
            home.drained = [each for each in found_sets if each not in tally.unfinished]
        while works := [work for work in works if last_pass or work.has_more]:
            token = secrets.token_hex(8)
            calls = [self._call(work, token, last_pass, itemize) for work in works]
            replies = await self._router.send(calls, despite_outage=True)
            for work, reply in zip(works, replies, strict=True):
                _record(work, reply, tally)
                if last_pass:
                    last_pass[0].revisions[work.index] = token
            works = [work for work in works if work.has_more]
        if last_pass:
            last_pass[0].fields.update(last_pass[1].fields)

    async def _raise(self, epochs: Mapping[str, int], tally: Tally) -> None:
        left = [pair for pair in epochs.items() if not pair[0].startswith(self._layout.own)]
        while some := take(left):
            calls = [(key, wire.script("raise", [key], [str(to)])) for key, to in some]
            tally.raised.update(compress(some, await send_each(self._router, calls, tally)))

    def _call(self, work: _Work, token: str, last_pass: LastPass | None, itemize: bool) -> Call:
        bucket = self.buckets[work.index]
        stamps = [bucket.start + each for each in take(work.stamps, 2 * NAMES_PER_CALL)]
        most = min(work.chunk, NAMES_PER_CALL)
        work.sets_sent, keys = take(work.sets, most), take(work.keys, most)
        undrained, drained = take(work.undrained), take(work.drained)
        step: dict[str, Any] = {
            "own": self._layout.own,
            "tag_prefix": self._layout.tag_prefix,
            "token": token,
            "itemize": itemize,
            "stamps": len(stamps),
            "tags": len(work.sets_sent),
            "chunk": work.chunk,
            "undrained": len(undrained),
            "sweeps": [(text(each), text(each._replace(prefix=""))) for each in take(work.sweeps)],
        }
        fenced = "checkpoint"
        if last_pass:
            checkpoint, advance = last_pass
            fenced = checkpoint.name
            step["expect"] = checkpoint.revisions[work.index]
            step |= _spelled(Advance() if work.has_more else advance, bucket)
        own = map(bucket.key, ("drains", "sweeps", "covers", fenced))
        declared = [*own, *stamps, *work.sets_sent, *keys]
        return bucket.slot, wire.script("invalidate", declared, [text(step), *undrained, *drained])


def _spelled(advance: Advance, bucket: Bucket) -> dict[str, object]:
    return {
        "checkpoint": advance.fields,
        "covers": {source: text(each) for source, each in advance.covers.items()},
        "watermarks": {
            bucket.key(watermark.name(source)): list(map(str, mark))
            for source, mark in advance.watermarks.items()
        },
    }


def _record(work: _Work, reply: Any, tally: Tally) -> None:
    if reply is None:
        raise CheckpointMovedError("the checkpoint is not as this worker left it")
    handled, deleted, wrong_type, queued, items = reply
    for name, count in items:
        tally.credit(name, count)
    tally.deleted += deleted
    tally.wrong_type += wrong_type
    tally.unfinished.update(queued)
    work.sets += work.sets_sent[handled:]


def take(items: list[Any], count: int = NAMES_PER_CALL) -> list[Any]:
    taken = items[-count:]
    del items[-count:]
    return taken


def text(value: object) -> str:
    return msgspec.json.encode(value).decode()
