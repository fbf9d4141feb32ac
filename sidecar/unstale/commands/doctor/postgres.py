"""Checks a PostgreSQL database: its log, and each connector's publication, slot and beat."""

from collections.abc import Iterator, Sequence

from unstale.commands.doctor.findings import Check, ClockOffset, Finding, measure_clock, set_url
from unstale.commands.doctor.tables import (
    check_beat_table,
    check_tables,
    needed_columns,
    ruled_tables,
    table_spellings,
)
from unstale.commands.doctor.writable import check_writable
from unstale.connectors import Connector, Stream, capture, losses
from unstale.connectors.losses import existing
from unstale.databases.catalog import OPERATIONS, Catalog, Name, Publication, Table
from unstale.databases.engine import address, read_only
from unstale.databases.postgres import (
    Facts,
    Standbys,
    read_clock_s,
    read_facts,
    read_publication_names,
)
from unstale.rules.rule import Rule

_MAX_RETAINED_BYTES = 2**30
_EARLY = "while a standby stalls for longer than settle, loaders can cache old rows"
_SETTLE = "set UNSTALE_SETTLE above the longest stall that you expect"


def examine(
    url: str, streams: Sequence[Stream], clocks: dict[str, ClockOffset]
) -> Iterator[Finding]:
    """Adds the database's clock to `clocks`. Raises InputError or UnavailableError."""
    with read_only(url) as connection:
        publications = {stream.connector.publication for stream in streams}
        publications.update(read_publication_names(connection))  # Any may make a table read-only.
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
        own = facts.publications.get(connector.publication)
        sends_generated = bool(own and own.sends_generated)
        yield from check_tables(stream, facts.catalog, sends_generated=sends_generated)
        yield from check_writable(stream, facts)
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
            add = f"{losses.alter_publication(stream)} ADD TABLE {name.quoted}"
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
    unsent = [
        *(each for table in tables for each in _unsent(stream, catalog, publication, table)),
        *(each for pair in pairs for each in losses.unruled_heirs(stream, catalog, *pair)),
    ]
    sends = f"{stream.connector.publication} sends every ruled table"
    yield from check.or_ok(check.errors(unsent), sends)

    check = Check("publication.partitions", name)
    for table in tables:
        leaves = [leaf.name for leaf in catalog.leaves(table)]
        is_in_a_tree = table.is_partitioned or table.ancestors
        if is_in_a_tree and leaves and capture.is_published(publication, catalog, table):
            lost = check.errors(losses.lost_partitions(stream, catalog, publication, table))
            captured = f"every partition of {table.name} is captured: {losses.some(leaves)}"
            yield from check.or_ok(lost, captured)

    check, needed = Check("publication.operations", name), capture.needed_operations(stream)
    operations = (
        *losses.unpublished_operations(stream, publication, needed),
        *losses.skipped(stream.connector, needed),
    )
    yield from check.or_ok(check.errors(operations), losses.operation_names(OPERATIONS))

    check = Check("publication.filters", name)
    rows = (each for t in tables for each in losses.filtered_rows(stream, catalog, publication, t))
    columns = (each for pair in pairs for each in _column_list(check, stream, publication, *pair))
    filters = (*check.errors(rows), *columns)
    yield from check.or_ok(filters, "no ruled row or column is filtered out")


def _no_publication(check: Check, connector: Connector, tables: list[Table]) -> Finding:
    if (
        not connector.is_applied
        and connector.text("publication.autocreate.mode").lower() != "disabled"
    ):
        problem = f"there is no publication {connector.publication} yet"
        return check.warning(problem, "unstale apply; the connector then creates it")
    return check.error(*losses.no_publication(connector, tables))


def _unsent(
    stream: Stream, catalog: Catalog, publication: Publication, table: Table
) -> Iterator[losses.Loss]:
    yield from losses.unlogged(stream, catalog, table)
    yield from losses.unpublished(stream, catalog, publication, table)
    yield from losses.uncaptured(stream.connector, table.name)


def _column_list(
    check: Check, stream: Stream, publication: Publication, rule: Rule, table: Table
) -> Iterator[Finding]:
    remedy = losses.publish_anew(stream, table.name)
    left_out = capture.unpublished_columns(publication, table)
    costs = needed_columns(rule)
    if ruled := left_out & existing(table, costs):
        problem = f"the column list of {table.name} lacks {', '.join(sorted(ruled))}"
        cost = " and ".join(sorted({costs[c] for c in costs if ruled & existing(table, [c])}))
        yield check.error(f"{problem}, so {cost}", remedy)
