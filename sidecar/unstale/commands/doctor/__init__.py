"""`unstale doctor`."""

from collections import Counter

import click

from unstale.commands.common import FAILED, json_flag, with_settings
from unstale.commands.output import say, say_json
from unstale.errors import InputError
from unstale.settings import OPTIONS, Settings


@click.command(
    epilog="""\b
Examples:
  unstale doctor
  unstale doctor --connectors connectors/ --database-url postgresql://app@db/shop
  unstale doctor --offsets-topic connect-cluster-offsets --json"""
)
@click.option(
    "--offsets-topic",
    metavar="TOPIC",
    default="connect-offsets",
    help="The offset.storage.topic of Connect's workers. [default connect-offsets]",
)
@json_flag
@with_settings(
    "connectors",
    "database_url",
    "connect_url",
    "kafka",
    "topic",
    "redis_url",
    "namespace",
    "tag_prefix",
)
def doctor(settings: Settings, offsets_topic: str, as_json: bool) -> None:
    """Check the database, Connect, Kafka and Redis against the rules.

    It only reads, and gives each problem's remedy. Without connector files, it checks the
    connectors that Connect holds. It exits 1 for what can leave stale data or widen every update,
    and for a service that does not answer. Of Db2 and Oracle it checks everything but the database.
    """
    from unstale.commands.doctor.findings import Status
    from unstale.commands.doctor.visit import Deployment, examine

    try:
        OPTIONS["topic"].parse(offsets_topic)
    except ValueError as error:
        raise InputError(f"--offsets-topic: {error}") from None
    deployment = Deployment(
        directories=settings.connectors,
        connect=settings.connect_access,
        kafka=settings.kafka_access,
        topic=settings.topic,
        offsets_topic=offsets_topic,
        redis_url=settings.redis_url,
        layout=settings.layout,
        database_url=settings.database_url,
        sources=settings.sources,
    )
    findings = []
    for each in examine(deployment):
        findings.append(each)
        if as_json:
            continue
        said = f"{each.subject}: {each.message}" if each.subject else each.message
        line = f"{each.status:8}{each.check:23} {said}"
        if each.remedy:
            line += f"\n{'':8}remedy: {each.remedy}" if each.subject else f"; {each.remedy}"
        say(line)

    counts = Counter(each.status for each in findings)
    if as_json:
        say_json({"v": 1, "ok": not counts[Status.ERROR], "findings": list(map(vars, findings))})
    else:
        say("\n" + ", ".join(f"{status}: {counts[status]}" for status in Status if counts[status]))
    if counts[Status.ERROR]:
        raise SystemExit(FAILED)
