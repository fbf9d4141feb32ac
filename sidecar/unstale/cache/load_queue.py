"""Caps how many loaders run at once, and decides whose turn is next."""

import threading
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field

from unstale.cache.clock import monotonic_us
from unstale.cache.drivers import IsGone
from unstale.cache.forks import ForkSafe
from unstale.cache.limits import Limits
from unstale.cache.ranking import Line

_TURNS_REMEMBERED = 64
_SHORT_LINE = 0.1
"""A line is short while it would be served within this share of `Limits.wait`."""


Waiters = OrderedDict["Slot", None]


@dataclass(eq=False)
class Slot:
    """Stands for one load's turn to run, from before it is requested until it is released."""

    queue: "LoadQueue"
    tenants: set[str]
    outer: "Slot | None"
    is_gone: IsGone
    """It says whether the slot's owner may never come to release it."""
    granted: Future[None] = field(default_factory=Future)
    borrower: "Slot | None" = None
    next_borrowers: Waiters = field(default_factory=OrderedDict)
    parked_for: str | None = None
    rank: int = 0
    granted_us: int = 0

    def __enter__(self) -> "Slot":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is GeneratorExit:
            # The garbage collector is closing a lost task, perhaps while this thread has the lock.
            self.is_gone = lambda: True
        else:
            self.queue.release(self)


class LoadQueue(ForkSafe):
    """Grants turns by rank and arrival. No release looks at a waiter that it cannot help.

    Whoever joins a short line gets the lowest rank, so only overload lets one load pass another.

    A waiter that reaches the front while its tenant is full moves to that tenant's queue. Those
    queues therefore have the oldest waiters, and go first.

    A loader lends its slot to one nested load at a time, so nesting cannot deadlock at the cap, and
    a loader that fans out still counts for each branch.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        super().__init__()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._running: set[Slot] = set()
        self._by_tenant: Counter[str] = Counter()
        self._waiting: Line[Slot] = Line()
        self._parked: dict[str, Line[Slot]] = {}
        self._turn_s, self._turns_ended, self._granted_us = 0.0, 0, 0
        self._ranks_granted: deque[int] = deque(maxlen=_TURNS_REMEMBERED)
        self._eased: OrderedDict[str, None] = OrderedDict()  # These tenants may have room.

    def slot(
        self, keys: Iterable[str], outer: Slot | None, is_gone: IsGone = lambda: False
    ) -> Slot:
        """Makes a slot for a load of these keys, without requesting it."""
        prefix = self._limits.tenant_prefix
        tenants = {
            key.removeprefix(prefix).partition(":")[0]
            for key in keys
            if prefix is not None and key.startswith(prefix)
        }
        return Slot(self, tenants, outer if outer and outer.queue is self else None, is_gone)

    def has_room(self, slot: Slot) -> bool:
        """Says whether a request would be granted at once. It reserves nothing."""
        if slot.outer and not slot.outer.borrower:
            return True
        return len(self._running) < self._limits.loads and self._full_tenant(slot) is None

    def request(self, slot: Slot, rank: int = 0) -> bool:
        """Says whether the slot is granted. If not, wait for `granted`. Release it either way."""
        if not (slot.granted.running() or slot.granted.done()):
            slot.granted.set_running_or_notify_cancel()  # From now on no waiter can cancel it.
            with self._lock:
                slot.rank = rank if rank and self._is_long(slot) else 0
                self._waiting.add(slot, slot.rank)
                if slot.outer:
                    slot.outer.next_borrowers[slot] = None
                    self._lend(slot.outer)
                self._serve()
        return slot.granted.done()

    def promote(self, slot: Slot, rank: int) -> None:
        with self._lock:
            line = self._line_of(slot)
            if rank > slot.rank and self._is_long(slot) and line.discard(slot, slot.rank):
                slot.rank = rank
                line.add(slot, rank)

    def expected_wait_s(self, slot: Slot, *, is_last: bool) -> float:
        """Estimates a waiter's wait. Unless it `is_last` of its rank, only higher ranks count."""
        with self._lock:
            if slot.granted.done() or slot.outer or not self._is_long(slot):
                return 0.0
            ahead = self._line_of(slot).count_from(slot.rank + (not is_last)) - is_last
            if slot.parked_for is not None:
                return self._time_for(ahead, self._limits.tenant_loads)
            # Higher ranks will go on taking the share of the turns that they have lately taken.
            left_over = sum(rank <= slot.rank for rank in self._ranks_granted)
            share = (left_over + 1) / (len(self._ranks_granted) + 1)
            return self._time_for(ahead, self._limits.loads) / share

    def release(self, slot: Slot) -> None:
        """Does nothing to a slot that is released already, or was never requested."""
        with self._lock:
            if slot in self._running:
                self._running.remove(slot)
                self._time_turn(slot)
                for tenant in slot.tenants:
                    self._by_tenant[tenant] -= 1
                    if not self._by_tenant[tenant]:
                        del self._by_tenant[tenant]
                    if tenant in self._parked:
                        self._eased[tenant] = None
                self._serve()
            elif slot.outer and slot.outer.borrower is slot:
                slot.outer.borrower = None
                self._lend(slot.outer)
            else:
                self._withdraw(slot)

    def reclaim(self) -> None:
        """Releases the slots of owners that are gone. One that comes back runs above the cap."""
        while gone := [slot for slot in self._running.copy() if slot.is_gone()]:
            for slot in gone:
                self.release(slot)

    def _time_turn(self, slot: Slot) -> None:
        """Keeps a moving mean, which one endless load must not spoil."""
        turn_s = min((monotonic_us() - slot.granted_us) / 1e6, self._limits.wait)
        self._turns_ended += 1
        self._turn_s += (turn_s - self._turn_s) / min(self._turns_ended, _TURNS_REMEMBERED)

    def _time_for(self, waiters: int, at_once: int) -> float:
        # If the database hangs, no turn ends, and only the time since the last grant shows it.
        return waiters * max(self._turn_s, (monotonic_us() - self._granted_us) / 1e6) / at_once

    def _is_long(self, slot: Slot) -> bool:
        limits, tenant = self._limits, self._full_tenant(slot)
        wait_s = self._time_for(len(self._waiting), limits.loads)
        if tenant in self._parked:
            wait_s += self._time_for(len(self._parked[tenant]), limits.tenant_loads)
        return wait_s > limits.wait * _SHORT_LINE

    def _line_of(self, slot: Slot) -> Line[Slot]:
        if slot.parked_for is None:
            return self._waiting
        return self._parked.get(slot.parked_for, self._waiting)  # A fork empties the lines.

    def _lend(self, lender: Slot) -> None:
        if lender.next_borrowers and not lender.borrower:
            lender.borrower = next(iter(lender.next_borrowers))
            self._grant(lender.borrower)

    def _serve(self) -> None:
        while len(self._running) < self._limits.loads and (slot := self._next()):
            if (tenant := self._full_tenant(slot)) is None:
                self._running.add(slot)
                self._granted_us = slot.granted_us = monotonic_us()
                self._ranks_granted.append(slot.rank)
                self._by_tenant.update(slot.tenants)
                self._grant(slot)
            else:
                self._dequeue(slot)
                slot.parked_for = tenant
                self._parked.setdefault(tenant, Line()).add(slot, slot.rank)

    def _next(self) -> Slot | None:
        while self._eased:
            tenant = next(iter(self._eased))
            if tenant in self._parked and not self._is_full(tenant):
                return self._parked[tenant].first()
            del self._eased[tenant]
        return self._waiting.first()

    def _grant(self, slot: Slot) -> None:
        self._withdraw(slot)
        slot.granted.set_result(None)

    def _withdraw(self, slot: Slot) -> None:
        self._dequeue(slot)
        if slot.outer:
            slot.outer.next_borrowers.pop(slot, None)

    def _dequeue(self, slot: Slot) -> None:
        self._line_of(slot).discard(slot, slot.rank)
        tenant, slot.parked_for = slot.parked_for, None
        if tenant in self._parked and not self._parked[tenant]:
            del self._parked[tenant]

    def _full_tenant(self, slot: Slot) -> str | None:
        return next(filter(self._is_full, slot.tenants), None)

    def _is_full(self, tenant: str) -> bool:
        return self._by_tenant[tenant] >= self._limits.tenant_loads
