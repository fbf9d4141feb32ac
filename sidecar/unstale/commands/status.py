"""`unstale status` shows each hop from the database to Redis."""

import json
import threading
import time
from contextlib import suppress
from typing import Any

import click

from unstale.commands.common import FAILED, json_flag, with_settings
from unstale.commands.output import say, say_json
from unstale.settings import Settings


@click.command(
    epilog="""\b
Examples:
  unstale status
  unstale status --watch
  unstale status --json | jq .broken"""
)
@click.option("--watch", is_flag=True, help="Refresh every second, until Ctrl-C.")
@json_flag
@with_settings(
    *("kafka", "topic", "redis_url", "namespace"),
    *("connect_url", "connectors", "database_url", "budget"),
)
def status(settings: Settings, watch: bool, as_json: bool) -> None:
    """Show each hop, and which one is broken since when.

    It asks the services themselves, so it works with the sidecar dead. It exits 1 unless all is
    well.
    """
    from unstale.daemon.sources import Sources
    from unstale.health import hops

    monitor = Sources(settings).monitor(has_upstream=True)
    monitor.start(threading.Event())
    monitor.await_answers()
    with suppress(KeyboardInterrupt):
        while watch:
            report = hops.report(monitor.answers(), settings.topic, settings.budget)
            if as_json:
                click.echo(json.dumps(report))
            else:
                click.clear()
                _show(report)
            time.sleep(1)
        report = hops.report(monitor.answers(), settings.topic, settings.budget)
        (say_json if as_json else _show)(report)
        if report["broken"] or not report["fresh"]:
            raise SystemExit(FAILED)


def _show(report: Any) -> None:
    for hop in report["hops"]:
        lag = "" if hop["lag_seconds"] is None else f"{hop['lag_seconds']:,.2f} s"
        state = "BROKEN" if hop["state"] == "broken" else hop["state"]
        since = f" (since {hop['since']})" if hop["since"] else ""
        say(f"{hop['hop']:<10}{state:<10}{lag:>10}  {hop['detail']}{since}".rstrip())
    for each in report["stopped_tables"]:
        stopped = f"{each['table']} does not flow, since {each['since']}"
        say(f"{each['source']}: {stopped}: {each['problem']}")
        say(f"  remedy: {each['remedy']}")
    for each in report["unverified"]:
        say(f"{each['source']}: capture not verified: {each['problem']}")
        say(f"  remedy: {each['remedy']}")
    ages = [
        f"{source} has no watermark" if age is None else f"{source} is {age:,.2f} s behind"
        for source, each in report["sources"].items()
        for age in [each["watermark_age"]]
    ]
    verdict = "Fresh" if report["fresh"] else "Not fresh"
    behind = ", ".join(ages) or "no watermark can be read"
    if count := len(report["stopped_tables"]):
        behind = f"{count} ruled table(s) stopped, {behind}"
    say(f"{verdict}: {behind}; the budget is {report['budget']:g} s.")
