"""What `init` is asked, and what each engine answers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from unstale.commands.doctor.findings import Finding
from unstale.commands.init import choice
from unstale.commands.init.connector import Source, word
from unstale.databases.catalog import Catalog, Table
from unstale.store.layout import Layout


@dataclass(frozen=True, kw_only=True)
class Request:
    database_url: str
    tables: Sequence[str]
    folder: Path
    kafka: str
    topic: str
    layout: Layout
    source: str | None
    user: str | None
    password: str | None
    """A config provider's placeholder."""
    is_raw: bool = False

    def source_in(self, catalog: Catalog, user: str) -> Source:
        name = self.source or word(catalog.database)[:64]
        password = self.password or f"${{env:{word(name).upper()}_PASSWORD}}"
        beat = choice.beat_table(catalog)
        return Source(name, self.topic, catalog.database, beat, user, password)


@dataclass(frozen=True)
class Draft:
    source: Source
    tables: Sequence[Table]
    home: str
    """The schema that cache names leave out."""
    settings: Mapping[str, str]
    """The connector's, as far as they depend on the engine."""
    script: str
    notes: Sequence[str]


def as_notes(findings: Iterable[Finding]) -> list[str]:
    return [f"{each.message}; {each.remedy}" for each in findings if each.remedy]
