"""Finds the sources that a sidecar looks after, in its connector files and its settings."""

from unstale.beat import Target
from unstale.connectors import Connector, files
from unstale.connectors.rest import Connect
from unstale.databases import BEAT_TABLE
from unstale.health.monitor import Monitor, Upstream
from unstale.kafka.history import History
from unstale.settings import Settings
from unstale.store.client import Store


class Sources:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._in_files: dict[str, str] = {}

    def beat_tables(self) -> dict[str, str]:
        """Maps each source to its beat table, as the files are now. A broken file removes none."""
        wanted = files.load(self._settings.connectors)
        found = {
            stream.source: stream.beat_table
            for connector in wanted.connectors.values()
            for stream in connector.transforms
            if stream.source and "${" not in stream.source
        }
        self._in_files = self._in_files | found if wanted.problems else found
        return dict.fromkeys(self._settings.sources, BEAT_TABLE) | self._in_files

    def targets(self) -> set[Target]:
        """Returns the rows to beat in: one for each source that has a database URL."""
        shared, tables = self._settings.database_url, self.beat_tables()
        if shared and not tables:
            return {Target(shared, BEAT_TABLE, None)}
        return {
            Target(url, own.get("beat_table", table), source)
            for source, table in tables.items()
            if (url := (own := self._settings.sources.get(source, {})).get("database_url", shared))
        }

    def monitor(self, *, has_upstream: bool) -> Monitor:
        """Builds the monitor. A lone worker has no upstream: neither Connect nor a database."""
        settings = self._settings
        connect = Connect(settings.connect_access)
        return Monitor(
            Store(settings.redis_url, settings.layout, timeout_s=2),
            History(settings.kafka_access, settings.topic),
            self.beat_tables,
            Upstream(connect, self._connectors, self.targets) if has_upstream else None,
        )

    def _connectors(self) -> dict[str, Connector]:
        return files.load(self._settings.connectors).connectors
