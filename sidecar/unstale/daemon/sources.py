"""Finds the sources that a sidecar looks after, in its connector files and its settings."""

from collections.abc import Mapping
from functools import cache

from unstale.beat.table import BeatTable, Target
from unstale.beat.watch import Running
from unstale.connectors import Connector, Stream, files
from unstale.connectors.plan import UNKNOWN, Deployed
from unstale.connectors.rest import Connect
from unstale.databases import BEAT_TABLE
from unstale.databases.engine import open_engine
from unstale.health.monitor import ABSENT, Databases, Monitor, Upstream
from unstale.kafka.history import History
from unstale.settings import Settings
from unstale.store.client import Store


class Sources:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._in_files: dict[str, Stream] = {}
        self._engine_of = cache(open_engine)
        # The worker too reads these only when it starts.
        raw = (each.raw for each in files.load(settings.raw).connectors.values())
        self._raw = {stream.source: stream for stream in raw if stream}
        self._last_seen: tuple[object, dict[str, Running]] = (None, {})

    def beat_tables(self) -> dict[str, str]:
        """Maps each source to its beat table, as the files are now. A broken file removes none."""
        wanted = files.load(self._settings.connectors)
        found = {
            stream.source: stream
            for connector in wanted.connectors.values()
            for stream in connector.transforms
            if stream.source and "${" not in stream.source
        }
        self._in_files = self._in_files | found if wanted.problems else found
        tables = {source: stream.beat_table for source, stream in self._in_files.items()}
        return dict.fromkeys(self._settings.sources, BEAT_TABLE) | tables

    def targets(self) -> set[Target]:
        """Returns the rows to beat in: one for each source that has a database URL."""
        shared, tables = self._settings.database_url, self.beat_tables()
        if shared and not tables:
            return {Target(shared, BEAT_TABLE, None)}
        return {
            Target(url, own.get("beat_table", table), source)
            for source, table in tables.items()
            if (url := (own := self._settings.sources.get(source, {})).get("database_url", shared))
            and source not in self._raw
        }

    def raw_targets(self) -> set[Target]:
        """Returns the raw sources to watch. The shared URL is theirs only if no other source's."""
        shared = "" if self._in_files else self._settings.database_url
        return {
            Target(url, None, source)
            for source in self._raw
            if (url := self._settings.sources.get(source, {}).get("database_url", shared))
        }

    def table(self, target: Target) -> BeatTable:
        return BeatTable(target, self._engine_of)

    def running(self, source: str, deployed: Mapping[str, Deployed] | None) -> Running:
        """Returns a source's stream as Connect has it, or else as its file has it."""
        if deployed and deployed is not self._last_seen[0]:
            self._last_seen = deployed, self._streams_in(deployed)
        if found := self._last_seen[1].get(source):
            return found
        stream = self._raw.get(source) or self._in_files.get(source)
        return Running(stream, is_seen=False, has_restarted=False)

    def _streams_in(self, deployed: Mapping[str, Deployed]) -> dict[str, Running]:
        """If two connectors have one source, that of our own file counts, or else a running one."""
        ours = {stream.connector.name for stream in self._in_files.values()}
        # During a rebalance, Connect may list a connector without its settings.
        found = {
            s: each
            for s, each in self._last_seen[1].items()
            if each.stream and deployed.get(each.stream.connector.name) is UNKNOWN
        }
        for name in sorted(deployed, key=lambda n: (n in ours, deployed[n].state == "running", n)):
            each = deployed[name]
            for stream in Connector.without_file(each.config, name).transforms:
                found[stream.source] = Running(
                    stream, each.state != ABSENT.state, each.has_restarted
                )
        for source, stream in self._raw.items():
            each = deployed.get(stream.connector.name, ABSENT)
            if each.state not in (ABSENT.state, UNKNOWN.state):
                # The worker takes raw rules from their file, whatever Connect has.
                own = {
                    k: v for k, v in stream.connector.config.items() if k.startswith(stream.prefix)
                }
                theirs = {k: v for k, v in each.config.items() if not k.startswith(stream.prefix)}
                connector = Connector.without_file(theirs | own, stream.connector.name)
                found[source] = Running(connector.raw, has_restarted=each.has_restarted)
        return found

    def monitor(self, *, has_upstream: bool) -> Monitor:
        """Builds the monitor. A lone worker has no upstream: neither Connect nor a database."""
        settings = self._settings
        connect = Connect(settings.connect_access)
        return Monitor(
            Store(settings.redis_url, settings.layout, timeout_s=2),
            History(settings.kafka_access, settings.topic),
            self.beat_tables,
            Upstream(connect, self._connectors, Databases(self.targets, self.table))
            if has_upstream
            else None,
            self._raw.keys(),
        )

    def _connectors(self) -> dict[str, Connector]:
        return files.load(self._settings.connectors).connectors
