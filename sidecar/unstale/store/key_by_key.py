"""What an invalidation did."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from unstale.store.layout import Layout, slot_of
from unstale.transport.router import Refusal, Router
from unstale.transport.wire import Key


@dataclass
class Tally:
    deleted: int = 0
    """Plain keys."""
    wrong_type: int = 0
    forbidden: set[Key] = field(default_factory=set)
    """Names that the account may not touch."""
    unfinished: set[Key] = field(default_factory=set)
    """Tag sets too large for one call. Redis has them on record until they are drained."""
    raised: dict[str, int] = field(default_factory=dict)
    """Epochs, with their new versions."""
    deleted_by: Counter[str] = field(default_factory=Counter)
    """If asked for: by tag set and by plain key."""

    def credit(self, name: Key, count: int) -> None:
        self.deleted_by[name if isinstance(name, str) else name.decode(errors="replace")] += count


CHUNK = 500
"""The most members that a pass takes from one tag set. The janitor takes the rest."""
_NAMES_PER_ROUND = 256


async def send_each(router: Router, commands: Sequence[tuple[Key, Any]], tally: Tally) -> list[Any]:
    """Each with its one key. 0 stands for a refusal that would come again at every try."""
    replies = await router.ask(
        [(slot_of(key), each) for key, each in commands], despite_outage=True
    )
    for (key, _), reply in zip(commands, replies, strict=True):
        if not isinstance(reply, Refusal):
            continue
        if reply.is_of_a_key:
            tally.forbidden.add(key)
        elif reply.code == "WRONGTYPE":
            tally.wrong_type += 1
        else:
            raise reply
    return [0 if isinstance(reply, Refusal) else reply for reply in replies]


class KeyByKeyDeleter:
    def __init__(self, router: Router, layout: Layout, tally: Tally, itemize: bool) -> None:
        self._router, self._tally, self._itemize = router, tally, itemize
        self._own, self._tag_prefix = layout.own.encode(), layout.tag_prefix.encode()

    async def delete(self, tag_sets: Iterable[Key], keys: Iterable[Key]) -> None:
        sets, plain = self._theirs(tag_sets), self._theirs(keys)
        for some in _rounds(plain):
            # Deleting a tag set outright would hide its members from every later invalidation.
            alike = [key for key in some if key.startswith(self._tag_prefix)]
            kinds = await self._send(("TYPE", key) for key in alike)
            hidden = {key for key, kind in zip(alike, kinds, strict=True) if kind == b"set"}
            sets += hidden
            await self._unlink({key: [key] for key in some if key not in hidden})
        for some in _rounds(sets):
            await self._drain(some)

    async def _drain(self, sets: Sequence[bytes]) -> None:
        replies = await self._send(("SRANDMEMBER", each, CHUNK) for each in sets)
        taken = {name: members for name, members in zip(sets, replies, strict=True) if members}
        # Before the members leave their sets, in case we die; and after, in case one was filled
        # again in between, and is now in no set.
        await self._unlink(taken)
        await self._send(("SREM", name, *members) for name, members in taken.items())
        await self._unlink(taken)
        self._tally.unfinished.update(name for name in taken if len(taken[name]) == CHUNK)

    async def _unlink(self, by_name: dict[bytes, list[bytes]]) -> None:
        """One by one: while a slot moves, Redis refuses a command whose keys are on two nodes."""
        pairs = [(name, key) for name, keys in by_name.items() for key in self._theirs(keys)]
        counts = await self._send(("UNLINK", key) for _, key in pairs)
        self._tally.deleted += sum(counts)
        for (name, _), count in zip(pairs, counts, strict=True) if self._itemize else ():
            self._tally.credit(name, count)

    async def _send(self, commands: Iterable[Any]) -> list[Any]:
        return await send_each(self._router, [(each[1], each) for each in commands], self._tally)

    def _theirs(self, names: Iterable[Key]) -> list[bytes]:
        encoded = (name.encode() if isinstance(name, str) else name for name in names)
        return [name for name in encoded if not name.startswith(self._own)]


def _rounds(names: Sequence[bytes]) -> list[Sequence[bytes]]:
    return [names[at : at + _NAMES_PER_ROUND] for at in range(0, len(names), _NAMES_PER_ROUND)]
