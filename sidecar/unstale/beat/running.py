"""Finds the settings that each source really runs with, which may not be those of its file."""

from collections.abc import Mapping
from typing import NamedTuple

from unstale.connectors import Connector, Stream
from unstale.connectors.plan import ABSENT, UNKNOWN, Deployed


class Running(NamedTuple):
    """Says how Connect runs a source, as far as the sidecar knows."""

    stream: Stream | None
    is_seen: bool = True
    """If Connect does not show the connector, the stream is as last seen, or as in its file."""
    has_restarted: bool = True
    """The connector's tasks run with these settings."""


class Deployment:
    """Reads each of Connect's answers once. Every mapping of streams is keyed by the source."""

    def __init__(self, raw: Mapping[str, Stream]) -> None:
        self._raw = raw
        self._last: tuple[object, dict[str, Running]] = (None, {})

    def of(
        self, source: str, deployed: Mapping[str, Deployed] | None, in_files: Mapping[str, Stream]
    ) -> Running:
        """Returns a source's stream as Connect has it, or else as its file has it."""
        if deployed and deployed is not self._last[0]:
            self._last = deployed, self._transforms(deployed, in_files) | self._raws(deployed)
        if found := self._last[1].get(source):
            return found
        # Connect may never show a raw source's connector, so nothing waits for its restart.
        if raw := self._raw.get(source):
            return Running(raw, is_seen=False)
        return Running(in_files.get(source), is_seen=False, has_restarted=False)

    def _transforms(
        self, deployed: Mapping[str, Deployed], in_files: Mapping[str, Stream]
    ) -> dict[str, Running]:
        """If two connectors have one source, that of our own file counts, or else a running one."""
        ours = {stream.connector.name for stream in in_files.values()}
        # During a rebalance, Connect may list a connector without its settings.
        found = {
            source: each
            for source, each in self._last[1].items()
            if each.stream and deployed.get(each.stream.connector.name) is UNKNOWN
        }
        for name in sorted(deployed, key=lambda n: (n in ours, deployed[n].state == "running", n)):
            each = deployed[name]
            for stream in Connector.without_file(each.config, name).transforms:
                is_seen = each.state != ABSENT.state
                found[stream.source] = Running(stream, is_seen, each.has_restarted)
        return found

    def _raws(self, deployed: Mapping[str, Deployed]) -> dict[str, Running]:
        """The worker takes raw rules from their file, whatever Connect has."""
        found = {}
        for source, stream in self._raw.items():
            name, in_file = stream.connector.name, stream.connector.config
            each = deployed.get(name, ABSENT)
            if each.state not in (ABSENT.state, UNKNOWN.state):
                config = {k: v for k, v in each.config.items() if not k.startswith(stream.prefix)}
                config |= {k: v for k, v in in_file.items() if k.startswith(stream.prefix)}
                raw = Connector.without_file(config, name).raw
                found[source] = Running(raw, has_restarted=each.has_restarted)
        return found
