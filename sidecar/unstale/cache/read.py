"""One call's terms, and the verdict on an entry. Pure: the caller brings what Redis said."""

from collections.abc import Callable, Set
from typing import Any

import msgspec

from unstale.cache import codecs, scope
from unstale.cache.clock import Reading, monotonic_us, us
from unstale.cache.entry import Entry, Identity
from unstale.cache.link import KeyRequest
from unstale.cache.policy import Policy
from unstale.store import holds

_EXACT = codecs.Exact()
_NONE: Set[str] = frozenset()


class Verdict(msgspec.Struct, gc=False):
    cause: str
    """Why the entry cannot be served within the promise, or empty."""
    fresh_to: int = 0
    """It reflects every commit that finished before this."""
    may_be_stale: bool = False


class Read:
    """Times are in microseconds. `begun` and `snapshot` are by our clock, the rest by Redis's."""

    __slots__ = (
        "begun",
        "codec",
        "codec_name",
        "holds",
        "identity",
        "is_batch",
        "is_held",
        "load",
        "needed",
        "outer",
        "policy",
        "precondition",
        "queued",
        "results",
        "scope",
        "skew",
        "snapshot",
        "spells_same",
        "start",
        "token",
    )

    def __init__(
        self,
        load: Callable[..., Any],
        policy: Policy,
        skew: int,
        token: int | None = None,
        identity: Identity | None = None,
        is_batch: bool = False,
        spells_same: Callable[[], bool] | None = None,
    ) -> None:
        self.load, self.policy, self.skew = load, policy, skew
        self.identity, self.is_batch = identity, is_batch
        self.spells_same = spells_same
        """Whether a decorated function's arguments still give the names that they gave."""
        self.precondition: Callable[[], bool] | None = None
        """Must hold before and after the load, or its value may belong to another key."""
        self.queued = 0
        """How long it has waited for turns to load."""
        self.holds: Set[str] = _NONE
        """The prefix stamps that were on hold. Nothing that depends on one is stored."""
        self.is_held = False
        self.codec = policy.codec or _EXACT
        self.codec_name = codecs.name_of(self.codec)
        self.begun = monotonic_us()
        self.scope = around = scope.current()
        snapshot = around.snapshot and around.open_snapshot
        self.snapshot = snapshot.began if snapshot else None
        self.outer = outer = around.load
        if outer or around.token is not None:
            token = scope.latest(token, around.token, outer.needed if outer else None)
        self.token = token
        self.start = self.needed = scope.NOW
        """When the call began, at the latest; and before when it must reflect every commit."""
        self.results: dict[str, Any] = {}

    @property
    def may_use_background(self) -> bool:
        """A loader within a transaction or another loader may be using their connection."""
        return self.outer is None and self.snapshot is None

    def again(self) -> "Read":
        """For another load on the same terms, with results of its own."""
        read = Read(self.load, self.policy, self.skew, None, self.identity, self.is_batch)
        read.start, read.needed = self.start, self.needed
        return read

    def fix_floor(self, reading: Reading) -> None:
        self.start = reading.at_most(self.begun)
        budget, snapshot = self.policy.budget, self.snapshot
        counts_from = reading.at_most(snapshot) if snapshot else self.start
        self.needed = 0 if budget is None else counts_from - us(budget)
        if self.token is not None:
            # The commit that a token stands for has finished, whatever time it claims.
            self.needed = min(max(self.needed, self.token), self.start)

    def lag_wait_s(self, reading: Reading) -> float:
        """How long until a lagging loader sees every commit that this call must reflect."""
        lag, budget = us(self.policy.lag), self.policy.budget
        slack = lag if budget is None else us(budget)
        if self.token is not None:
            is_timed = self.start != scope.NOW
            since_token = reading.at_least(self.begun) - self.token - self.skew if is_timed else 0
            slack = min(slack, max(since_token, 0))
        return (self.begun + lag - slack - monotonic_us()) / 1e6 if lag > slack else 0.0

    def judge(self, want: KeyRequest, entry: Entry | None) -> Verdict:
        held = want.values
        if stored := held[holds.NAME]:
            self.holds = holds.in_force(stored, self.start).keys() | self.holds
            if not self.holds.isdisjoint(
                entry.stamps.keys() | want.stamps if entry else want.stamps
            ):
                self.is_held = True
                return Verdict("held")
        if entry is None:
            return Verdict("corrupt" if want.header else "absent")
        if (
            not entry.stamps.keys() >= want.stamps
            or (self.identity and entry.identity and self.identity != entry.identity)
            or entry.codec != self.codec_name
        ):
            return Verdict("mismatch")
        policy, floor = self.policy, self.needed + self.skew
        if is_live := entry.is_live(held):
            fresh_to = entry.vouched_to(held, policy.source)
            is_usable = fresh_to >= floor
        else:
            # Its load alone can still meet the floor: for a waiter, or under a reload limit.
            fresh_to = entry.loaded_to
            is_usable = fresh_to >= floor and entry.began >= self.start - us(policy.reload_interval)
        if is_usable and entry.expires > self.start:
            return Verdict("", fresh_to)

        cause = "invalidated" if not is_live else "expired" if is_usable else "unvouched"
        if not policy.stale or self.token is not None or not self.may_use_background:
            return Verdict(cause)
        # Nobody knows when a dead entry was invalidated, so its load is all that counts.
        right_until = entry.expires
        if policy.budget is not None or not is_live:
            right_until = min(right_until, fresh_to + us(policy.budget or 0))
        return Verdict(cause, fresh_to, self.start <= right_until + us(policy.stale))

    def is_near_expiry(self, entry: Entry) -> bool:
        # At most half of its life, or a short-lived entry would reload at every hit.
        ahead = min(us(self.policy.refresh_ahead), (entry.expires - entry.began) // 2)
        return entry.expires - self.start < ahead
