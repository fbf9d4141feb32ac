"""Decides, from one beat to the next, when a ruled table must be invalidated. It does no I/O."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from unstale.connectors.losses import Loss


class Action(IntEnum):
    NOTHING = 0
    INVALIDATE = 1
    """The table's guarded entries go, which costs a few stamps."""
    SWEEP = 2
    """Its plain keys go too, which costs a scan."""


class Flow(NamedTuple):
    """Says how a table stood at a beat."""

    signature: str = ""
    stopped_at_ms: int | None = None
    """A table stays stopped after its repair, until no lost change can still become visible."""
    loss: Loss | None = None
    awaited: frozenset[int] = frozenset()
    """These transactions were open when the table last changed, and still are."""


class Moment(NamedTuple):
    """Holds what one beat knows of all its tables."""

    now_ms: int
    still_open: frozenset[int]
    open_now: Callable[[], frozenset[int]]
    is_restarting: bool
    """Connect has new settings, and its task may still run with the old ones."""


def advance(last: Flow, signature: str, loss: Loss | None, moment: Moment) -> tuple[Flow, Action]:
    """Takes `Flow()` for a table that is not known, which therefore counts as changed."""
    if loss:
        action = Action.INVALIDATE if last.stopped_at_ms else Action.SWEEP
        return Flow(signature, last.stopped_at_ms or moment.now_ms, loss), action
    # PostgreSQL decodes a change with the catalog of its own time. So what an open transaction
    # wrote before a repair is lost, although it becomes visible only afterwards.
    has_changed = last.loss or signature != last.signature
    awaited = moment.open_now() if has_changed else last.awaited & moment.still_open
    if last.stopped_at_ms and (awaited or moment.is_restarting):
        return Flow(signature, last.stopped_at_ms, None, awaited), Action.INVALIDATE
    flow = Flow(signature, awaited=awaited)
    if flow == last:
        return flow, Action.NOTHING
    return flow, Action.INVALIDATE if awaited and not has_changed else Action.SWEEP
