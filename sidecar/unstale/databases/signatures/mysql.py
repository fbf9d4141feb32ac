"""Reads signatures from MySQL or MariaDB, which show a user only the tables that it may use.

Their catalog has no row versions. It needs none, because their log holds every change of schema,
and the transform widens for it.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

import sqlalchemy as sql

from unstale.databases.catalog import Name
from unstale.databases.mysql import (
    LOG_VARIABLES,
    is_mariadb,
    logs_cascades,
    read_filters,
    read_variables,
)
from unstale.databases.signatures import Reading, Signature

# A time counts whole seconds, so a second change within one would not show. A table's signature
# therefore changes once more, when its time is no longer recent. Without the cast, MariaDB
# turns a list of 1,000 names into a join, and opens every table of the server.
_TABLES = """
SELECT table_schema, table_name, unix_timestamp(create_time),
  create_time > now() - INTERVAL 2 SECOND AND create_time <= now()
FROM information_schema.tables WHERE CAST(table_name AS BINARY) IN :names"""
# MySQL can add a foreign key and keep the table's time. MariaDB cannot.
_CASCADES = """
SELECT constraint_schema, table_name, constraint_name, update_rule, delete_rule
FROM information_schema.referential_constraints
WHERE update_rule NOT IN ('RESTRICT', 'NO ACTION') OR delete_rule NOT IN ('RESTRICT', 'NO ACTION')
ORDER BY 3"""
_DURABILITY = ("innodb_flush_log_at_trx_commit", "sync_binlog")


class MySqlSignatures:
    """Each signature includes the server's era.

    An era ends with a failover, and with a restart of a server that does not flush each commit.
    Either can take back a commit that a loader has already read, and no event says so. It also
    ends with a restart that changes what the server logs.
    """

    def __init__(self) -> None:
        self._variables: Mapping[str, str] = {}
        self._database = self._era = ""
        self._tables: dict[Name, Signature] = {}

    def read(self, connection: sql.Connection, names: Collection[str]) -> Reading:
        if self not in connection.info:  # No connection outlasts an era.
            self._meet_server(connection)
            connection.info[self] = True
        watched = [f"@@global.{name}" for name in LOG_VARIABLES if name in self._variables]
        shared = (self._era, *connection.exec_driver_sql(f"SELECT {', '.join(watched)}").one())
        cascades = defaultdict(list)
        if not is_mariadb(self._variables):
            for schema, table, *key in connection.exec_driver_sql(_CASCADES):
                cascades[schema, table].append(key)
        query = sql.text(_TABLES).bindparams(sql.bindparam("names", expanding=True))
        tables = {
            Name(schema, table): Signature(
                str(shared), str((*times, cascades.get((schema, table))))
            )
            for schema, table, *times in connection.execute(query, {"names": list(names)})
        }
        if tables != self._tables:
            self._tables = tables
        return Reading(self._database, self._tables)

    def open_transactions(self, connection: sql.Connection) -> frozenset[int]:
        """Returns none, because a change of schema waits for all that have used the table."""
        return frozenset()

    def _meet_server(self, connection: sql.Connection) -> None:
        variables = self._variables = read_variables(connection)
        # The writable members of a cluster hold one database between them.
        galera = variables.get("wsrep_on") == "ON" and variables.get("wsrep_cluster_name")
        group = galera or variables.get("group_replication_group_name")
        server = group or f"{variables['server_id']} {variables['port']} {variables['hostname']}"
        self._database = f"{connection.engine.url.database} {server}"
        self._era = group or variables["server_id"]
        if not group and any(variables.get(name) != "1" for name in _DURABILITY):
            self._era += f" {_started_at(connection)}"
        self._era += f" {read_filters(connection)} {logs_cascades(variables)}"


def _started_at(connection: sql.Connection) -> int:
    """Asks until the server's clock has not ticked meanwhile, so that the answer is exact."""
    while True:
        now = connection.exec_driver_sql("SELECT unix_timestamp()").scalar_one()
        _, uptime = connection.exec_driver_sql("SHOW GLOBAL STATUS LIKE 'Uptime'").one()
        if connection.exec_driver_sql("SELECT unix_timestamp()").scalar_one() == now:
            return int(now) - int(uptime)
