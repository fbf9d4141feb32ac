"""This package opens a source's database and reads its facts, with a module for each engine.

Neither this module nor `catalog` loads SQLAlchemy, so code that only judges facts starts quickly.
"""

from enum import StrEnum

BEAT_TABLE = "unstale_beat"
"""A source beats in this table unless its settings name another."""
BEAT_COLUMNS = ("source_name", "beat_seq", "beat_ms")


class Engine(StrEnum):
    """Each value is the start of the name of Debezium's class, in lower case."""

    POSTGRES = "postgres"
    MYSQL = "mysql"
    MARIADB = "mariadb"
    DB2 = "db2"
    ORACLE = "oracle"
    SQL_SERVER = "sqlserver"

    @property
    def family(self) -> "Engine":
        """MariaDB shares MySQL's driver and catalog. A driver's extra has the family's name."""
        return Engine.MYSQL if self is Engine.MARIADB else self


_TITLES: dict[Engine | None, str] = {
    Engine.POSTGRES: "PostgreSQL",
    Engine.MYSQL: "MySQL or MariaDB",
    Engine.DB2: "Db2",
    Engine.ORACLE: "Oracle",
}
_SCHEMES = {
    **{engine.value: engine.family for engine in Engine if engine.family in _TITLES},
    "postgresql": Engine.POSTGRES,
    "ibm_db_sa": Engine.DB2,
}


def family_of(url: str) -> Engine | None:
    """Returns the family that a URL's scheme names, or None if unstale has no driver for it."""
    return _SCHEMES.get(url.partition(":")[0].partition("+")[0].lower())


def title(family: Engine | None) -> str:
    """Returns what messages call a family."""
    return _TITLES.get(family, "this kind of database")
