"""Checks a PostgreSQL database: its log, and each connector's publication, slot and beat."""

from collections.abc import Iterator, Sequence

from unstale.commands.doctor.findings import Check, ClockOffset, Finding, measure_clock, set_url
from unstale.commands.doctor.tables import (
    check_beat_table,
    check_captured,
    check_operations,
    check_tables,
    existing,
    needed_columns,
    operation_names,
    ruled_tables,
    table_spellings,
)
from unstale.connectors import Connector, Stream, capture
from unstale.databases.catalog import OPERATIONS, Catalog, Name, Publication, Table, quote
from unstale.databases.engine import address, read_only
from unstale.databases.postgres import Facts, Standbys, read_clock_s, read_facts
from unstale.rules.rule import Rule

_SHOWN = 5
_MAX_RETAINED_BYTES = 2**30
_EARLY = "while a standby stalls for longer than settle, loaders can cache old rows"
_SETTLE = "set UNSTALE_SETTLE above the longest stall that you expect"


def examine(
    url: str, streams: Sequence[Stream], clocks: dict[str, ClockOffset]
) -> Iterator[Finding]:
    """Adds the database's clock to `clocks`. Raises InputError or UnavailableError."""
    with read_only(url) as connection:
        publications = {stream.connector.publication for stream in streams}
        facts = read_facts(connection, *table_spellings(streams), publications)
        place, database = address(connection.engine.url), facts.catalog.database
        clocks[place] = measure_clock(lambda: read_clock_s(connection))
    yield check_wal_level(place, facts.catalog)
    for stream in streams:
        connector = stream.connector
        if (theirs := connector.get("database.dbname", database)) not in (None, database):
            reason = f"it reads {theirs}, and the URL leads to {database}"
            yield Check("database.checked", connector.name).skipped(reason, set_url(stream.source))
            continue
        yield from check_tables(stream, facts.catalog)
        yield from check_publication(stream, facts)
        yield from check_slot(connector, facts)
        yield from check_standby(connector, facts)
        yield from check_beat(stream, facts)


def check_wal_level(place: str, catalog: Catalog) -> Finding:
    check = Check("database.wal_level", place)
    if catalog.wal_level == "logical":
        return check.ok("logical")
    return check.error(
        f"wal_level is {catalog.wal_level}, so no change can be captured",
        "ALTER SYSTEM SET wal_level = logical, and restart PostgreSQL",
    )


def check_slot(connector: Connector, facts: Facts) -> Iterator[Finding]:
    check, name = Check("slot.state", connector.name), connector.slot
    slot = facts.slots.get(name)
    restart = "see why the connector's task is not running, and restart it"
    drop = f"SELECT pg_drop_replication_slot('{name}')"
    if "${" in name:
        yield check.skipped("only Connect can resolve slot.name", "write the name itself")
    elif slot is None and not connector.is_applied:
        yield check.warning(f"there is no slot {name} yet", "unstale apply; the connector makes it")
    elif slot is None:
        yield check.error(f"there is no slot {name}, so nothing is being invalidated", restart)
    elif slot.database != facts.catalog.database:
        problem = f"{name} belongs to {slot.database or 'a standby'}, not to this database"
        yield check.error(problem, "give the connector another slot.name")
    elif slot.is_invalidated:
        problem = f"PostgreSQL has invalidated {name}, and changes are lost"
        yield check.error(problem, f"{drop}, and restart the connector")
    elif not slot.is_active:
        yield check.error(f"nothing reads {name}, so nothing is being invalidated", restart)
    else:
        yield check.ok(f"{name} is being read")
    if slot is None or slot.is_invalidated:
        return

    check = Check("slot.wal", connector.name)
    retains = f"{name} retains {slot.retained_bytes / 2**20:,.0f} MiB of WAL"
    remedy = "keep the connector running with heartbeat.interval.ms set, and end old transactions"
    if slot.is_at_limit:
        yield check.warning(f"{retains}, past max_slot_wal_keep_size, and may be lost", remedy)
    elif slot.retained_bytes > _MAX_RETAINED_BYTES:
        yield check.warning(f"{retains}, which can fill the database's disk", remedy)
    else:
        yield check.ok(retains)


def check_standby(connector: Connector, facts: Facts) -> list[Finding]:
    """Checks that a commit which waits for a synchronous standby sends no event meanwhile.

    PostgreSQL logs such a commit before it shows it. A loader could then cache the old row after
    both of the worker's passes.
    """
    check, standbys = Check("slot.standby", connector.name), facts.standbys
    if standbys is None:
        return [check.ok("commits wait for no standby")]
    if standbys.awaited is None:
        problem = f"commits wait for a standby, and before PostgreSQL 17 events cannot: {_EARLY}"
        return [check.warning(problem, f"upgrade, or {_SETTLE}")]
    problems = (*_failover_slot(check, connector, facts), *check_awaited(check, standbys))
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


def _failover_slot(check: Check, connector: Connector, facts: Facts) -> Iterator[Finding]:
    slot = facts.slots.get(connector.slot)
    if slot and not slot.is_failover:
        # Debezium reads the setting only when it creates the slot.
        yield check.error(
            f"{connector.slot} is not a failover slot: {_EARLY}",
            "set slot.failover to true, stop the connector, drop its slot and start it again; "
            "that invalidates what its rules cover, once",
        )
    elif connector.word("slot.failover") not in (None, "true"):
        problem = f"the connector would create an ordinary slot: {_EARLY}"
        report = check.warning if slot else check.error
        yield report(problem, "set slot.failover to true")


def check_beat(stream: Stream, facts: Facts) -> list[Finding]:
    def unpublished(name: Name) -> Iterator[tuple[str, str]]:
        publication = facts.publications.get(stream.connector.publication)
        if publication and name not in publication.members:
            add = f"{_alter(stream)} ADD TABLE {name.quoted}"
            yield f"is not in {stream.connector.publication}", add

    return check_beat_table(stream, facts.catalog, facts.beats, unpublished)


def check_publication(stream: Stream, facts: Facts) -> Iterator[Finding]:
    """Checks that each change to a ruled table reaches the transform, under a ruled name."""
    name = stream.connector.name
    check, catalog = Check("publication.tables", name), facts.catalog
    publication = facts.publications.get(stream.connector.publication)
    pairs = ruled_tables(stream, catalog)
    tables = list({table.name: table for _, table in pairs}.values())
    if "${" in stream.connector.publication:
        yield check.skipped("only Connect can resolve publication.name", "write the name itself")
        return
    if publication is None:
        yield _no_publication(check, stream.connector, tables)
        return
    problems = (
        each for table in tables for each in _unsent(check, stream, catalog, publication, table)
    )
    yield from check.or_ok(problems, f"{stream.connector.publication} sends every ruled table")

    check = Check("publication.partitions", name)
    for table in tables:
        if table.is_partitioned or table.ancestors:
            yield from _partitions(check, stream, catalog, publication, table)

    check = Check("publication.operations", name)
    yield from check.or_ok(_operations(check, stream, publication), operation_names(OPERATIONS))

    check = Check("publication.filters", name)
    filters = (each for pair in pairs for each in _filters(check, stream, publication, *pair))
    yield from check.or_ok(filters, "no ruled row or column is filtered out")


def _no_publication(check: Check, connector: Connector, tables: list[Table]) -> Finding:
    problem = f"there is no publication {connector.publication}"
    if (
        not connector.is_applied
        and connector.text("publication.autocreate.mode").lower() != "disabled"
    ):
        return check.warning(f"{problem} yet", "unstale apply; the connector then creates it")
    create = f"CREATE PUBLICATION {quote(connector.publication)}"
    if tables:
        create += f" FOR TABLE {', '.join(table.name.quoted for table in tables)}"
    if any(table.is_partitioned for table in tables):
        create += " WITH (publish_via_partition_root = true)"
    return check.error(f"{problem}, so no change is sent", create)


def _unsent(
    check: Check, stream: Stream, catalog: Catalog, publication: Publication, table: Table
) -> Iterator[Finding]:
    add = f"{_alter(stream)} ADD TABLE {table.name.quoted}"
    if not table.is_logged:
        problem = f"{table.name} is unlogged, so its changes invalidate nothing"
        yield check.error(problem, f"ALTER TABLE {table.name.quoted} SET LOGGED; {add}")
    elif not capture.is_published(publication, catalog, table):
        problem = f"{stream.connector.publication} lacks {table.name}"
        yield check.error(f"{problem}, so its changes invalidate nothing", add)
    yield from check_captured(check, stream.connector, table.name)


def _partitions(
    check: Check, stream: Stream, catalog: Catalog, publication: Publication, table: Table
) -> Iterator[Finding]:
    leaves = catalog.leaves(table)
    unsent, dropped = capture.lost_partitions(stream, publication, catalog, table)
    if len(unsent) == len(leaves):
        return
    alter = _alter(stream)
    via_root = f"{alter} SET (publish_via_partition_root = true)"
    if unsent:
        yield check.error(
            f"{stream.connector.publication} lacks {_some(unsent)} of {table.name}, "
            "so changes there invalidate nothing",
            f"{alter} ADD TABLE {table.name.quoted}; {via_root}",
        )
    if dropped:
        if dropped[0] in table.ancestors:
            remedy = f"write the rule for {dropped[0]}, and capture that"
        elif publication.is_via_root:
            remedy = f"{alter} ADD TABLE {table.name.quoted}"
        else:
            remedy = via_root
        yield check.error(
            f"changes to {table.name} are published as {_some(dropped)}, "
            "which no captured rule names, so they invalidate nothing",
            remedy,
        )
    if not unsent and not dropped:
        captured = _some([leaf.name for leaf in leaves])
        yield check.ok(f"every partition of {table.name} is captured: {captured}")


def _operations(check: Check, stream: Stream, publication: Publication) -> Iterator[Finding]:
    if missing := capture.unpublished_operations(stream, publication):
        yield check.error(
            f"{stream.connector.publication} does not publish {operation_names(missing)}, "
            "which leaves stale data",
            f"{_alter(stream)} SET (publish = '{operation_names(OPERATIONS)}')",
        )
    yield from check_operations(check, stream)


def _filters(
    check: Check, stream: Stream, publication: Publication, rule: Rule, table: Table
) -> Iterator[Finding]:
    if (member := publication.members.get(table.name)) is None:
        return
    alter, name = _alter(stream), table.name.quoted
    remedy = f"BEGIN; {alter} DROP TABLE {name}; {alter} ADD TABLE {name}; COMMIT"
    if member.has_row_filter:
        problem = f"{table.name} has a row filter, and rows outside it invalidate nothing"
        yield check.error(problem, remedy)
    left_out = capture.unpublished_columns(publication, table)
    costs = needed_columns(rule)
    if ruled := left_out & existing(table, costs):
        problem = f"the column list of {table.name} lacks {', '.join(sorted(ruled))}"
        cost = " and ".join(sorted({costs[c] for c in costs if ruled & existing(table, [c])}))
        yield check.error(f"{problem}, so {cost}", remedy)
    elif left_out and table.identity == "f":
        cost = "with REPLICA IDENTITY FULL, PostgreSQL then refuses its updates and deletes"
        yield check.error(f"{table.name} has a column list; {cost}", remedy)


def _alter(stream: Stream) -> str:
    return f"ALTER PUBLICATION {quote(stream.connector.publication)}"


def _some(names: list[Name]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(map(str, names[:_SHOWN])) + more
