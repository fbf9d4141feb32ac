"""`unstale tail`."""

import json
import os
import select
import signal
import sys

import click

from unstale.commands.common import since_flag, since_ms, with_settings
from unstale.commands.output import say, warn
from unstale.settings import Settings


@click.command(
    epilog="""\b
Examples:
  unstale tail
  unstale tail --tag acct:7 --key cust:dashboard:3
  unstale tail --table account_bal --since 15m --count 20 --json"""
)
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Without the tag prefix.")
@click.option("--key", "keys", multiple=True, metavar="KEY", help="An exact key.")
@click.option("--table", "tables", multiple=True, metavar="TABLE", help="The schema is optional.")
@click.option("--all", "with_pulses", is_flag=True, help="Show beats and heartbeats too.")
@since_flag
@click.option("--count", type=click.IntRange(1), metavar="N", help="Stop after so many events.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")
@with_settings("kafka", "topic")
def tail(
    settings: Settings,
    tags: tuple[str, ...],
    keys: tuple[str, ...],
    tables: tuple[str, ...],
    with_pulses: bool,
    since: str | None,
    count: int | None,
    as_json: bool,
) -> None:
    """Follow the events on every partition.

    Each filter repeats, and an event is shown if it matches any of them. A pattern that covers the
    tag or the key matches too. It joins no consumer group.
    """
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        from unstale.commands.tail.work import Interest, follow
        from unstale.kafka.history import History

        start_ms, shown = None if since is None else since_ms(since), 0
        if starred := [name for name in (*tags, *keys) if name.endswith("*")]:
            warn(f"in {starred[0]}, the * is text and not a wildcard")
        interest = Interest(tags, keys, [table.strip() for table in tables])
        with History(settings.kafka_access, settings.topic) as history:
            for page in follow(
                history, settings.intake, interest, since_ms=start_ms, with_pulses=with_pulses
            ):
                while history.overtaken:
                    lost = f"partition {history.overtaken.pop()} lost records before they were read"
                    warn(lost)
                for seen in page:
                    say(json.dumps(seen.report()) if as_json else seen.line())
                    shown += not seen.problem
                    if shown == count:
                        return
                if _has_reader_gone():
                    return
    except KeyboardInterrupt:
        pass
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _has_reader_gone() -> bool:
    """Otherwise `tail | head -1` would wait for an event that may never come."""
    if not hasattr(select, "poll"):
        return False
    output = select.poll()
    output.register(1, select.POLLERR)
    return any(state & select.POLLERR for _, state in output.poll(0))
