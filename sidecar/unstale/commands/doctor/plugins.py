"""Checks that Connect has the plugins that a connector needs, and the connector itself."""

import re
from collections.abc import Iterator, Mapping, Sequence

from unstale.commands.doctor.findings import Check, Finding
from unstale.commands.doctor.streams import Stream
from unstale.connectors.document import TRANSFORM

_OLDEST = (3, 7, 1)
_INSTALL = f"install Debezium {'.'.join(map(str, _OLDEST))} or later on every worker's plugin.path"

Plugins = Sequence[Mapping[str, str]]


def check_plugins(plugins: Plugins, streams: Sequence[Stream]) -> Iterator[Finding]:
    check = Check("plugin.transform", TRANSFORM)
    if versions := _versions(plugins, TRANSFORM):
        yield check.ok(", ".join(versions))
    else:
        remedy = "put unstale-connect.jar in a folder on every worker's plugin.path, and restart"
        yield check.error("Connect lacks the transform", remedy)

    used = [(s.get("connector.class"), s.get("connector.plugin.version")) for s in streams]
    installed = [
        (p["class"], "")
        for p in plugins
        if p["class"].startswith("io.debezium.") and p.get("type") == "source"
    ]
    for name, pinned in dict.fromkeys(used or installed):
        yield _debezium(Check("plugin.debezium", name), _versions(plugins, name), pinned)

    for stream in streams:
        if not stream.is_applied:
            problem = "Connect does not hold it, so it invalidates nothing yet"
            yield Check("connector.applied", stream.name).warning(problem, "unstale apply")


def _debezium(check: Check, versions: Sequence[str], pinned: str) -> Finding:
    if not versions:
        return check.error("Connect lacks the plugin", _INSTALL)
    version = pinned if pinned in versions else max(versions, key=_numbers)
    if not _numbers(version):
        return check.skipped("Connect does not know its version", _INSTALL)
    if _numbers(version) < _OLDEST:
        return check.error(f"{version} is too old: it can skip changes after a restart", _INSTALL)
    return check.ok(version)


def _versions(plugins: Plugins, name: str) -> list[str]:
    """Connect also takes a class's simple name, with or without "Connector"."""
    return [
        plugin.get("version") or "unknown"
        for plugin in plugins
        if name == plugin["class"]
        or plugin["class"].rpartition(".")[2] in (name, f"{name}Connector")
    ]


def _numbers(version: str) -> tuple[int, ...]:
    found = re.match(r"(\d+)\.(\d+)\.(\d+)", version)
    return tuple(map(int, found.groups())) if found else ()
