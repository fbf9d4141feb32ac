"""Checks that a connector which has lost its place in the log says so, or stops.

A snapshot announces the loss, and the worker then invalidates all that the rules cover. A skipped
beat number does too, but only if a beat was committed among the lost changes. None is while the
sidecar or Redis is down, and none is read from raw topics.
"""

from collections.abc import Iterator

from unstale.connectors import Connector
from unstale.connectors.checks import Finding, error, warning
from unstale.databases import Engine

_MODE = "snapshot.mode"
_STREAMS = f"{_MODE}.configuration.based.start.stream"
_READS_ROWS = f"{_MODE}.configuration.based.snapshot.data"
_UNSEEN = "so the changes before it can be lost unnoticed"
_NO_SNAPSHOT = f"a start without a usable position takes no snapshot, {_UNSEEN}"
_REMEDY = "write when_needed, with only the beat table in snapshot.include.collection.list"


def check(connector: Connector) -> Iterator[Finding]:
    if not connector.known_engine:
        return
    mode = connector.word(_MODE)
    is_configured = mode == "configuration_based"
    if mode == "initial_only" or (is_configured and connector.word(_STREAMS, "false") == "false"):
        yield error(_MODE, f"no change is ever streamed; {_REMEDY}")
    elif mode in ("no_data", "when_needed_no_data") or (
        is_configured and connector.word(_READS_ROWS, "false") == "false"
    ):
        yield error(_MODE, f"{_NO_SNAPSHOT}; {_REMEDY}")
    elif mode == "custom":
        unknown = "a custom snapshotter may start without a snapshot after changes were lost"
        yield warning(_MODE, f"{unknown}; {_REMEDY}")
    # The other two modes take a snapshot at every start, whatever became of the position.
    if mode not in (None, "always", "configuration_based"):
        yield from _unverified_position(connector)


def _unverified_position(connector: Connector) -> Iterator[Finding]:
    if connector.word(setting := "internal.log.position.check.enable") == "false":
        yield error(setting, f"a start does not verify its position, {_UNSEEN}; remove it")
    setting = "offset.mismatch.strategy"
    trusts_slot = connector.word(setting) in ("trust_slot", "trust_greater_lsn")
    if trusts_slot and connector.known_engine is Engine.POSTGRES:
        yield error(setting, f"a start takes a new slot for the old one, {_UNSEEN}; remove it")
