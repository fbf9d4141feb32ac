"""Checks the database's log, a connector's slot in it, and its beat."""

from collections.abc import Iterator

from unstale.commands.doctor import beats
from unstale.commands.doctor.findings import Check, Finding
from unstale.commands.doctor.postgres_facts import Database
from unstale.commands.doctor.streams import Stream
from unstale.databases.catalog import Catalog, Name, quote

_MAX_RETAINED_BYTES = 2**30


def check_wal_level(address: str, catalog: Catalog) -> Finding:
    check = Check("database.wal_level", address)
    if catalog.wal_level == "logical":
        return check.ok("logical")
    return check.error(
        f"wal_level is {catalog.wal_level}, so no change can be captured",
        "ALTER SYSTEM SET wal_level = logical, and restart PostgreSQL",
    )


def check_slot(stream: Stream, database: Database) -> Iterator[Finding]:
    check, name = Check("slot.state", stream.name), stream.slot
    slot = database.slots.get(name)
    restart = "see why the connector's task is not running, and restart it"
    drop = f"SELECT pg_drop_replication_slot('{name}')"
    if "${" in name:
        yield check.skipped("only Connect can resolve slot.name", "write the name itself")
    elif slot is None and not stream.is_applied:
        yield check.warning(f"there is no slot {name} yet", "unstale apply; the connector makes it")
    elif slot is None:
        yield check.error(f"there is no slot {name}, so nothing is being invalidated", restart)
    elif slot.database != database.catalog.database:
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

    check = Check("slot.wal", stream.name)
    retains = f"{name} retains {slot.retained_bytes / 2**20:,.0f} MiB of WAL"
    remedy = "keep the connector running with heartbeat.interval.ms set, and end old transactions"
    if slot.is_at_limit:
        yield check.warning(f"{retains}, past max_slot_wal_keep_size, and may be lost", remedy)
    elif slot.retained_bytes > _MAX_RETAINED_BYTES:
        yield check.warning(f"{retains}, which can fill the database's disk", remedy)
    else:
        yield check.ok(retains)


def check_beat(stream: Stream, database: Database) -> list[Finding]:
    def unpublished(name: Name) -> Iterator[tuple[str, str]]:
        publication = database.publications.get(stream.publication)
        if publication and name not in publication.members:
            add = f"ALTER PUBLICATION {quote(stream.publication)} ADD TABLE {name.quoted}"
            yield f"is not in {stream.publication}", add

    return beats.check_beat(stream, database.catalog, database.beats, unpublished)
