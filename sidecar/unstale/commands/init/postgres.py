"""What `init` makes of a PostgreSQL database."""

import sqlalchemy as sql

from unstale.commands.doctor.findings import Check
from unstale.commands.doctor.postgres_facts import read_standbys
from unstale.commands.doctor.standby import check_awaited
from unstale.commands.init import choice
from unstale.commands.init.connector import word
from unstale.commands.init.draft import Draft, Request, as_notes
from unstale.commands.init.postgres_script import script
from unstale.databases import postgres
from unstale.databases.engine import port

_MAX_IDENTIFIER = 63


def draft(connection: sql.Connection, request: Request) -> Draft:
    found = postgres.read(connection, choice.is_among(request.tables))
    own_user = connection.execute(sql.text("SELECT session_user")).scalar_one()
    roles = connection.execute(sql.text("SELECT rolname FROM pg_roles")).scalars().all()
    standbys, url = read_standbys(connection), connection.engine.url
    tables = choice.choose(found, request.tables)
    source = request.source_in(found, request.user or own_user)
    slot = f"unstale_{word(source.name)}"[:_MAX_IDENTIFIER]
    settings = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        **source.login(url.host, url.query.get("port") or port(url)),
        "database.dbname": found.database,
        **({"database.sslmode": str(url.query["sslmode"])} if "sslmode" in url.query else {}),
        "plugin.name": "pgoutput",
        "slot.name": slot,
        "publication.name": slot,
        # The SQL makes it. To do so itself, the connector would have to own the tables.
        "publication.autocreate.mode": "disabled",
    }
    notes = []
    if found.wal_level != "logical":
        notes.append(f"wal_level is {found.wal_level}; set it to logical and restart PostgreSQL")
    if source.user not in roles:
        notes.append(
            f"there is no role {source.user}; create it, with LOGIN, before running the SQL"
        )
    if standbys and standbys.awaited is None:
        notes.append(
            "commits wait for a standby, and before PostgreSQL 17 events cannot; "
            "set UNSTALE_SETTLE above the longest stall that you expect"
        )
    elif standbys:
        settings["slot.failover"] = "true"
        # Not in the SQL: it holds back every failover slot of the server, whoever reads it.
        notes += as_notes(check_awaited(Check("slot.standby", ""), standbys))
    return Draft(source, tables, "public", settings, script(source, slot, tables, own_user), notes)
