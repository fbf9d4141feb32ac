"""Reads a signature of each ruled table, cheaply enough to do so before every beat.

A signature changes whenever the catalog changes in a way that may alter a table's rows without an
event, or keep its events from arriving. It does not say which: `connectors.losses` judges that.
"""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

from unstale.databases.catalog import Name

if TYPE_CHECKING:
    from sqlalchemy import Connection


class Signature(NamedTuple):
    capture: str
    """This part says which table has the name, and how its changes are published."""
    storage: str
    """This part covers its files, columns and partitions."""


class Reading(NamedTuple):
    database: str
    """This tells one database from another. It may change at a failover."""
    tables: Mapping[Name, Signature]
    """This is the same object as in the last reading, unless something may have changed."""
    open_transactions: frozenset[int] = frozenset()


class Signatures(Protocol):
    """Each engine has one. It remembers its last reading, and may raise SQLAlchemyError."""

    def read(self, connection: "Connection", names: Collection[str]) -> Reading:
        """Reads the tables of any schema that have one of these names."""

    def open_transactions(self, connection: "Connection") -> frozenset[int]:
        """Returns the transactions that are open, and whose changes so far may have been lost."""
