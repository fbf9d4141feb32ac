"""Calls loaders within a cache's limits: a cap on how many run at once, and a circuit breaker."""

import math
import threading
from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping, Sequence, Set
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NoReturn

from unstale.cache import checks, scope
from unstale.cache.clock import monotonic_us, us
from unstale.cache.drivers import Driver, IsGone
from unstale.cache.forks import ForkSafe
from unstale.cache.observing import Reporter
from unstale.cache.read import Read
from unstale.errors import CircuitOpenError, OverloadedError

_RECLAIM_EVERY_S = 0.5


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Caps what one cache asks of its database. Past a limit, a read raises OverloadedError."""

    loads: int = 64
    """At most this many loaders run at once."""
    wait: float = 10.0
    """A load waits at most this many seconds for its turn."""
    tenant_prefix: str | None = None
    """In keys that start with this, the text up to the next colon names a tenant."""
    tenant_loads: int = 8
    failures: int | None = None
    """This many failed loads in a row open the circuit. None never opens it."""
    cooldown: float = 5.0
    """An open circuit lets one load through in this many seconds."""
    failure_types: type[Exception] | tuple[type[Exception], ...] = Exception
    local_bytes: int = 64 * 1024 * 1024
    """The copies that `local=` keeps take about this much memory at most."""

    def __post_init__(self) -> None:
        checks.number("loads", self.loads, 1)
        checks.number("local_bytes", self.local_bytes, 0)
        checks.number("tenant_loads", self.tenant_loads, 1)
        checks.number("failures", 1 if self.failures is None else self.failures, 1)
        checks.text("tenant_prefix", "" if self.tenant_prefix is None else self.tenant_prefix)
        for name in ("wait", "cooldown"):
            object.__setattr__(self, name, checks.seconds(name, getattr(self, name)))
        kinds = self.failure_types
        if not all(
            isinstance(each, type) for each in (kinds if isinstance(kinds, tuple) else [kinds])
        ):
            raise TypeError("failure_types must be an exception class, or a tuple of them")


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

    def __enter__(self) -> "Slot":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is GeneratorExit:
            # The garbage collector is closing a lost task, perhaps while this thread has the lock.
            self.is_gone = lambda: True
        else:
            self.queue.release(self)


class LoadQueue(ForkSafe):
    """Grants turns in order of arrival. No release looks at a waiter that it cannot help.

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
        self._waiting: Waiters = OrderedDict()
        self._parked: dict[str, Waiters] = {}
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

    def request(self, slot: Slot) -> bool:
        """Says whether the slot is granted. If not, wait for `granted`. Release it either way."""
        if not (slot.granted.running() or slot.granted.done()):
            slot.granted.set_running_or_notify_cancel()  # From now on no waiter can cancel it.
            with self._lock:
                self._waiting[slot] = None
                if slot.outer:
                    slot.outer.next_borrowers[slot] = None
                    self._lend(slot.outer)
                self._serve()
        return slot.granted.done()

    def release(self, slot: Slot) -> None:
        """Does nothing to a slot that is released already, or was never requested."""
        with self._lock:
            if slot in self._running:
                self._running.remove(slot)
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

    def _lend(self, lender: Slot) -> None:
        if lender.next_borrowers and not lender.borrower:
            lender.borrower = next(iter(lender.next_borrowers))
            self._grant(lender.borrower)

    def _serve(self) -> None:
        while len(self._running) < self._limits.loads and (slot := self._next()):
            if (tenant := self._full_tenant(slot)) is None:
                self._running.add(slot)
                self._by_tenant.update(slot.tenants)
                self._grant(slot)
            else:
                self._dequeue(slot)
                slot.parked_for = tenant
                self._parked.setdefault(tenant, OrderedDict())[slot] = None

    def _next(self) -> Slot | None:
        while self._eased:
            tenant = next(iter(self._eased))
            if tenant in self._parked and not self._is_full(tenant):
                return next(iter(self._parked[tenant]))
            del self._eased[tenant]
        return next(iter(self._waiting), None)

    def _grant(self, slot: Slot) -> None:
        self._withdraw(slot)
        slot.granted.set_result(None)

    def _withdraw(self, slot: Slot) -> None:
        self._dequeue(slot)
        if slot.outer:
            slot.outer.next_borrowers.pop(slot, None)

    def _dequeue(self, slot: Slot) -> None:
        tenant, slot.parked_for = slot.parked_for, None
        if tenant is None:
            self._waiting.pop(slot, None)
        elif tenant in self._parked:
            self._parked[tenant].pop(slot, None)
            if not self._parked[tenant]:
                del self._parked[tenant]

    def _full_tenant(self, slot: Slot) -> str | None:
        return next(filter(self._is_full, slot.tenants), None)

    def _is_full(self, tenant: str) -> bool:
        return self._by_tenant[tenant] >= self._limits.tenant_loads


class Breaker:
    """Opens after some failures in a row, and then lets one try through for each cooldown.

    It has no lock: a race costs at most an extra try.
    """

    def __init__(self, failures: float, cooldown_s: float) -> None:
        self._limit, self._cooldown_us = failures, us(cooldown_s)
        self._failures = self._try_at_us = 0

    @property
    def is_open(self) -> bool:
        return self._failures >= self._limit

    def allows(self) -> bool:
        if not self.is_open:
            return True
        if monotonic_us() < self._try_at_us:
            return False
        self._try_at_us = monotonic_us() + self._cooldown_us
        return True

    def succeeded(self) -> None:
        self._failures = 0

    def failed(self) -> None:
        self._try_at_us = monotonic_us() + self._cooldown_us
        self._failures += 1


class ArgumentsChangedError(Exception):
    """A read's `precondition` failed. It never reaches a caller."""


class LoadRunner:
    """Makes every call of a loader, and reports how it went."""

    def __init__(self, driver: Driver, limits: Limits, reporter: Reporter) -> None:
        self._driver, self._limits, self._reporter = driver, limits, reporter
        self.queue = LoadQueue(limits)
        self._breaker = Breaker(limits.failures or math.inf, limits.cooldown)

    def slot(self, read: Read, keys: Sequence[str]) -> Slot:
        """Makes a slot, which a `with` block releases."""
        self.queue.reclaim()
        outer = read.outer.slot if read.outer else None
        return self.queue.slot(keys, outer, self._driver.watch_caller())

    async def run(self, read: Read, keys: Sequence[str]) -> None:
        """Waits for a turn, and puts the values in `read.results`."""
        with self.slot(read, keys) as slot:
            await self.admit(read, slot)
            await self.call(read, keys, slot)

    async def run_if_idle(self, read: Read, keys: Sequence[str]) -> bool:
        """Runs a load that nobody needs. It never waits, and has no say in the circuit."""
        with self.slot(read, keys) as slot:
            if self._breaker.is_open or not self.queue.request(slot):
                return False
            await self._call(read, keys, scope.Load(read.terms.floor_us, slot), breaker=None)
            return True

    async def admit(self, read: Read, slot: Slot) -> None:
        """Returns once the slot is granted. Release it whatever happens."""
        progress = read.progress
        # A nested load is part of its outer one, which may be the open circuit's one try.
        if not (slot.outer or self._breaker.allows()):
            self.refuse(read, "circuit-open")
        if self.queue.request(slot):
            return
        progress.waiting_since_us = monotonic_us()
        try:
            while (left_s := self._limits.wait - progress.queued_us() / 1e6) > 0:
                await self._driver.wait(slot.granted, min(left_s, _RECLAIM_EVERY_S))
                if slot.granted.done():
                    return
                self.queue.reclaim()
        finally:
            progress.waiting_since_us, progress.waited_us = None, progress.queued_us()
        if not slot.granted.done():
            self.refuse(read, "overloaded")

    def refuse(self, read: Read, cause: str) -> NoReturn:
        label, read.progress.refusal = read.policy.label, cause
        self._reporter.report("rejected", label, cause)
        if cause == "circuit-open":
            raise CircuitOpenError(f"not loading {label}: the last loads all failed")
        raise OverloadedError(f"not loading {label}: it gets no turn within {self._limits.wait} s")

    async def call(
        self, read: Read, keys: Sequence[str], slot: Slot, locks: Set[str] = frozenset()
    ) -> scope.Load:
        """Loads into `read.results` in an admitted slot, and returns what the values depend on."""
        read.progress.keys = keys
        load = read.progress.load = scope.Load(read.terms.floor_us, slot, read.outer, locks)
        _check_precondition(read)
        await self._call(read, keys, load, None if slot.outer else self._breaker)
        _check_precondition(read)
        return load

    async def _call(
        self, read: Read, keys: Sequence[str], load: scope.Load, breaker: Breaker | None
    ) -> None:
        started_us, outcome = monotonic_us(), "failed"
        try:
            with scope.Block(outer=load):
                values = await self._driver.call(read.load, *[list(keys)] * read.is_batch)
            outcome = "ok"
        except self._limits.failure_types as error:
            if breaker and not isinstance(error, OverloadedError):
                breaker.failed()
            raise
        finally:
            load.is_running = False
            self._reporter.report(
                "load", read.policy.label, outcome, (monotonic_us() - started_us) / 1e6
            )
        if breaker:
            breaker.succeeded()
        if not read.is_batch:
            values = {keys[0]: values}
        elif not isinstance(values, Mapping):
            raise TypeError(f"load must return a dict by key, not {type(values).__name__}")
        elif not values.keys() <= set(keys) and not values.keys() & keys:
            raise TypeError("load must return a dict by key, but it holds none of the keys")
        read.results.update((key, values.get(key)) for key in keys)


def _check_precondition(read: Read) -> None:
    if read.precondition and not read.precondition():
        raise ArgumentsChangedError
