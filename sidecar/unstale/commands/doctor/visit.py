"""Asks each service for its facts, and hands them to the checks. No service stops another's."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unstale.access import ConnectAccess, KafkaAccess
from unstale.commands.doctor import topics
from unstale.commands.doctor.clocks import Offset, check_clocks
from unstale.commands.doctor.databases import check_databases
from unstale.commands.doctor.findings import Check, Finding, unreachable
from unstale.commands.doctor.plugins import check_plugins
from unstale.commands.doctor.redis_facts import read_server
from unstale.commands.doctor.redis_server import check_redis
from unstale.commands.doctor.streams import streams_of
from unstale.connectors import files
from unstale.connectors.document import Connector
from unstale.connectors.rest import Connect
from unstale.errors import UnstaleError
from unstale.kafka.history import read_topics
from unstale.store.layout import Layout


@dataclass(frozen=True, kw_only=True)
class Deployment:
    directories: Sequence[Path]
    connect: ConnectAccess
    kafka: KafkaAccess
    topic: str
    offsets_topic: str
    redis_url: str
    layout: Layout
    database_url: str
    sources: Mapping[str, Mapping[str, str]]
    """Each source's own `database_url`, if it has one."""


def examine(deployment: Deployment) -> Iterator[Finding]:
    held, plugins = None, None
    with closing(Connect(deployment.connect)) as connect:
        try:
            held, plugins = connect.everything(), connect.plugins()
        except UnstaleError as error:
            yield unreachable("connect", connect.as_outage(error), "UNSTALE_CONNECT_URL")

    connectors, problems = _connectors(deployment.directories, held or {})
    streams, unread = streams_of(connectors, held)
    yield from (*problems, *unread)
    if not (streams or problems or unread):
        remedy = "name the connector files with --connectors, or write one with unstale init"
        yield Check("connector.rules", "").warning("no connector with rules was found", remedy)
    if plugins is not None:
        yield from check_plugins(plugins, streams)

    clocks: dict[str, Offset] = {}
    yield from check_databases(streams, deployment.database_url, deployment.sources, clocks)

    uses = topics.uses_of(streams, deployment.topic, deployment.offsets_topic)
    try:
        yield from topics.check_topics(uses, read_topics(deployment.kafka, uses.names))
    except UnstaleError as error:
        yield unreachable("kafka", error, "UNSTALE_KAFKA")

    try:
        server = read_server(deployment.redis_url, deployment.layout)
        yield from check_redis(server)
        clocks |= {"Redis": server.clock} if server.clock else {}
    except UnstaleError as error:
        yield unreachable("redis", error, "UNSTALE_REDIS_URL")
    yield from check_clocks(clocks)


def _connectors(
    directories: Sequence[Path], held: Mapping[str, Any]
) -> tuple[list[Connector], list[Finding]]:
    if not directories:
        configs = {name: each.get("info", {}).get("config", {}) for name, each in held.items()}
        return [Connector(Path(), name, configs[name], None) for name in sorted(configs)], []
    wanted, check = files.load(directories), Check("connector.file", "")
    lines = (line for problem in wanted.problems for line in problem.split("\n"))
    problems = [
        check.error(line, "correct it; unstale check lists every problem") for line in lines
    ]
    return list(wanted.connectors.values()), problems
