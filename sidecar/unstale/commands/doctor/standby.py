"""Checks that a commit which waits for a synchronous standby does not send its event meanwhile.

PostgreSQL logs such a commit before it shows it. A loader could then cache the old row after both
of the worker's passes.
"""

from collections.abc import Iterator

from unstale.commands.doctor.findings import Check, Finding
from unstale.commands.doctor.postgres_facts import Database, Standbys
from unstale.commands.doctor.streams import Stream

_EARLY = "while a standby stalls for longer than settle, loaders can cache old rows"
_SETTLE = "set UNSTALE_SETTLE above the longest stall that you expect"


def check_standby(stream: Stream, database: Database) -> list[Finding]:
    check, standbys = Check("slot.standby", stream.name), database.standbys
    if standbys is None:
        return [check.ok("commits wait for no standby")]
    if standbys.awaited is None:
        problem = f"commits wait for a standby, and before PostgreSQL 17 events cannot: {_EARLY}"
        return [check.warning(problem, f"upgrade, or {_SETTLE}")]
    problems = (*_slot(check, stream, database), *check_awaited(check, standbys))
    return check.or_ok(problems, f"events wait for {', '.join(standbys.awaited)}")


def check_awaited(check: Check, standbys: Standbys) -> Iterator[Finding]:
    awaited = standbys.awaited or ()
    unlisted = [slot for slot in standbys.in_use if slot not in awaited]
    absent = [slot for slot in awaited if slot not in standbys.physical]
    wanted = ", ".join([*(slot for slot in awaited if slot not in absent), *unlisted])
    remedy = (
        f"ALTER SYSTEM SET synchronized_standby_slots = '{wanted}'; SELECT pg_reload_conf()"
        if wanted
        else "give each synchronous standby a physical slot, and list those in "
        "synchronized_standby_slots"
    )
    if unlisted or not awaited:
        lacks = ", ".join(unlisted) or "the standbys' slots"
        yield check.error(f"synchronized_standby_slots lacks {lacks}: {_EARLY}", remedy)
    if absent:
        problem = f"synchronized_standby_slots names {', '.join(absent)}, which is no physical slot"
        yield check.error(f"{problem}, so a failover slot sends nothing", remedy)
    if standbys.slotless:
        problem = f"the standby {', '.join(standbys.slotless)} uses no slot: {_EARLY}"
        yield check.error(problem, "set its primary_slot_name, and add that slot to the list")
    if standbys.waits_for_replay:
        problem = "with synchronous_commit = remote_apply, commits wait longer than their events"
        yield check.warning(f"{problem}, by the standby's replay lag", _SETTLE)


def _slot(check: Check, stream: Stream, database: Database) -> Iterator[Finding]:
    slot, is_asked = database.slots.get(stream.slot), stream.get("slot.failover").lower() == "true"
    if slot and not slot.is_failover:
        # Debezium reads the setting only when it creates the slot.
        yield check.error(
            f"{stream.slot} is not a failover slot: {_EARLY}",
            "set slot.failover to true, stop the connector, drop its slot and start it again; "
            "that invalidates what its rules cover, once",
        )
    elif not is_asked and "${" not in stream.get("slot.failover"):
        problem = f"the connector would create an ordinary slot: {_EARLY}"
        report = check.warning if slot else check.error
        yield report(problem, "set slot.failover to true")
