"""Invalidates straight in Redis, for an operator, and returns when it is done."""

import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

from unstale.errors import UnstaleError
from unstale.rules.sweeps import Sweep, under
from unstale.store.client import Store
from unstale.store.key_by_key import Tally
from unstale.store.names import Names
from unstale.transport.wire import Key
from unstale.worker.janitor import find, rest_after

_EXAMPLES = 20


@dataclass
class Purged:
    keys: int
    examples: list[str]
    """Of a dry run."""
    unswept: list[str]
    """Patterns that neither a rule's template nor an allowed prefix lets reach any plain key."""


def purge(
    store: Store,
    tags: Collection[str],
    keys: Collection[str],
    patterns: Collection[str],
    *,
    allowed: set[Sweep],
    dry_run: bool,
) -> Purged:
    sweepable = allowed | store.templates()
    names = Names(set(tags), set(keys))
    for pattern in patterns:
        names.add_pattern(pattern, sweepable)
    unswept = [p for p in patterns if p.endswith("*") and not under(p[:-1], sweepable)]
    if dry_run:
        tag_sets = [store.layout.tag_prefix + tag for tag in names.tags]
        pages = chain([(tag_sets, names.keys)], _pages(store, names.sweeps))
        found = {key for page in pages for key in store.preview(*page)}
        examples = [key.decode(errors="backslashreplace") for key in sorted(found)[:_EXAMPLES]]
        return Purged(len(found), examples, unswept)

    deleted = sum(finish(store, store.invalidate(replace(names, sweeps=set()))))
    for page in _pages(store, names.sweeps):
        deleted += sum(finish(store, store.invalidate(found=page))) if any(page) else 0
    return Purged(deleted, [], unswept)


def finish(store: Store, work: Tally) -> Iterator[int]:
    """Drains the sets that `work` left. Yields how many keys it and each further step deleted."""
    yield work.deleted
    while work.unfinished and not work.forbidden:
        started = time.monotonic()
        work = store.invalidate(found=(work.unfinished, ()))
        rest_after(started)
        yield work.deleted
    if work.forbidden:
        raise UnstaleError("Redis's ACL forbids some of the keys; widen the account's key patterns")


def _pages(store: Store, sweeps: set[Sweep]) -> Iterator[tuple[Iterable[Key], Iterable[Key]]]:
    started = time.monotonic()
    for page in find(store, sweeps) if sweeps else ():
        rest_after(started)
        yield page
        started = time.monotonic()
