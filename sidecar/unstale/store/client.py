"""What the sidecar keeps in Redis, and how it invalidates."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain, compress
from typing import Any

import msgspec

from unstale.rules.sweeps import Cover, Sweep
from unstale.store import holds, watermark
from unstale.store.checkpoint import Checkpoint, LastPass
from unstale.store.invalidation import Found, take, text
from unstale.store.key_by_key import Tally
from unstale.store.keyspace import Keyspace
from unstale.store.names import Names
from unstale.transport import wire
from unstale.transport.wire import run_blocking

_GAUGES = {
    "memory_bytes": "used_memory",
    "max_memory_bytes": "maxmemory",
    "evicted_keys": "evicted_keys",
}


class Store(Keyspace):
    def invalidate(
        self,
        names: Names | None = None,
        *,
        found: Found = ((), ()),
        last_pass: LastPass | None = None,
        itemize: bool = False,
    ) -> Tally:
        """A last pass may raise CheckpointMovedError."""
        work = self._invalidator.run(names, found=found, last_pass=last_pass, itemize=itemize)
        return run_blocking(work)

    def watermark_ages(self, sources: Collection[str]) -> dict[str, float | None]:
        """In seconds, of the bucket that is furthest behind. None where one has no watermark."""
        oldest = {}
        for source in sources:
            marks = map(watermark.parse, self._everywhere("GET", watermark.name(source)))
            oldest[source] = min(mark.at_ms if mark else 0 for mark in marks)
        now_ms = self.now_ms()
        return {source: (now_ms - at) / 1000 if at else None for source, at in oldest.items()}

    def gauges(self) -> dict[str, int]:
        """Summed over the primaries. An account that may not ask for INFO gets zeros for that."""
        infos = [self.info(each, "memory", "stats") for each in self.primaries()]
        return {
            **{name: sum(int(info.get(key, 0)) for info in infos) for name, key in _GAUGES.items()},
            "sweeps": self._at_home("HLEN", "sweeps"),
            "drains": self._at_home("SCARD", "drains"),
        }

    def checkpoint(self, topic: str, partition: int) -> Checkpoint:
        name = f"checkpoint:{topic}:{partition}"
        return Checkpoint.of(name, list(map(_hash, self._everywhere("HGETALL", name))))

    def covers(self) -> dict[str, set[Cover]]:
        """Each source's templates as it last announced them, so far as every bucket has heard."""
        copies = self._covers()
        return {
            source: set.intersection(*(copy.get(source, set()) for copy in copies))
            for source in chain(*copies)
        }

    def templates(self) -> set[Sweep]:
        """All that any bucket has heard of."""
        return {cover.sweep for copy in self._covers() for cover in chain(*copy.values())}

    def some_drains(self) -> list[bytes]:
        """At random, so that a huge set does not hold up the others."""
        return list(self._at_home("SRANDMEMBER", "drains", 4))

    def pending_sweeps(self) -> dict[Sweep, str]:
        """Each with a token that changes whenever it is asked for again."""
        pages = map(_hash, self._members("HSCAN", self.buckets[0].key("sweeps")))
        pairs = chain.from_iterable(page.items() for page in pages)
        return {msgspec.json.decode(sweep, type=Sweep): token for sweep, token in pairs}

    def finish_sweeps(self, served: Mapping[Sweep, str]) -> None:
        pairs, home = [(text(sweep), token) for sweep, token in served.items()], self.buckets[0]
        while some := take(pairs):
            self._send(
                [(home.slot, wire.script("finish_sweeps", [home.key("sweeps")], chain(*some)))]
            )

    def lease(self, names: Collection[str], owner: str, duration_ms: int) -> set[str]:
        """Returns those that the owner now holds."""
        home = self.buckets[0]
        scripts = (wire.script("lease", [home.key(name)], [owner, duration_ms]) for name in names)
        return set(compress(names, self._send([(home.slot, each) for each in scripts])))

    def hold(self, stamp: str, until_ms: int) -> bool:
        """0 lifts it. False if there are too many."""
        calls = [
            (
                each.slot,
                wire.script("hold", [each.key(holds.NAME), each.key(stamp)], [stamp, until_ms]),
            )
            for each in self.buckets
        ]
        return all(self._send(calls))

    def holds(self) -> dict[str, int]:
        """When each ends, in milliseconds; 0 for one that some bucket lacks."""
        now_us = self.now_ms() * 1000
        copies = [holds.in_force(each, now_us) for each in self._everywhere("GET", holds.NAME)]
        return {
            stamp: min(copy.get(stamp, 0) for copy in copies) for stamp in sorted(chain(*copies))
        }

    def _covers(self) -> list[dict[str, set[Cover]]]:
        return [
            {source: msgspec.json.decode(each, type=set[Cover]) for source, each in copy.items()}
            for copy in map(_hash, self._everywhere("HGETALL", "covers"))
        ]

    def _everywhere(self, verb: str, name: str) -> list[Any]:
        return self._send([(each.slot, (verb, each.key(name))) for each in self.buckets])

    def _at_home(self, verb: str, name: str, *arguments: int) -> Any:
        home = self.buckets[0]
        return self._send([(home.slot, (verb, home.key(name), *arguments))])[0]


def _hash(reply: Sequence[bytes]) -> dict[str, str]:
    texts = map(bytes.decode, reply)
    return dict(zip(texts, texts, strict=True))
