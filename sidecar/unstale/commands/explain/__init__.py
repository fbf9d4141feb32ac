"""`unstale explain` says why a key is cached or not, or what a changed row invalidates."""

from collections.abc import Iterable
from dataclasses import asdict

import click

from unstale.commands.common import json_flag, require_utf8, with_settings
from unstale.commands.output import say_json, say_lines, warn
from unstale.errors import InputError
from unstale.settings import Settings


@click.command(
    epilog="""\b
Examples:
  unstale explain acct:summary:7
  unstale explain cust:dashboard:3 --tag cust:3 --budget 0.5 --json
  unstale explain --table public.customer_ref --row '{"customer_id": 3}'
  unstale explain --table account_bal --op t"""
)
@click.argument("key", required=False)
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="One that KEY is read with.")
@click.option("--version", default="", help="The reader's version=, if it has one.")
@click.option(
    "--look-back",
    type=click.IntRange(1, 10**9),
    default=10_000,
    metavar="N",
    help="Records to read from the end of each partition. [default 10000]",
)
@click.option("--table", metavar="TABLE", help="Explain a change to this table, not a key.")
@click.option("--row", metavar="JSON", help="The new row, or the deleted one.")
@click.option("--before", metavar="JSON", help="The old row of an update.")
@click.option(
    "--op",
    type=click.Choice(["c", "u", "d", "t"], case_sensitive=False),
    help="Insert, update, delete or truncate. [default c, or u with --before]",
)
@json_flag
@with_settings("budget", "connectors", "redis_url", "namespace", "tag_prefix", "kafka", "topic")
def explain(
    settings: Settings,
    key: str | None,
    tags: tuple[str, ...],
    version: str,
    look_back: int,
    table: str | None,
    row: str | None,
    before: str | None,
    op: str | None,
    as_json: bool,
) -> None:
    """Say why a key is cached or not, or what a row invalidates.

    For KEY: what Redis holds, whether a guarded read with --budget would hit, the rules that reach
    it and the last events that named it. It changes nothing, and never prints the value.

    For --table: the names that a change would invalidate, from the connector files alone.
    """
    if (key is None) == (table is None):
        raise InputError("give either a key, or --table with --row")
    require_utf8("a name", key or "", table or "", version, *tags)
    if table is not None:
        if tags or version:
            raise InputError("--tag and --version go with a key, not with --table")
        _explain_row(settings, table.strip(), row, before, op, as_json)
    elif (row, before, op) != (None, None, None):
        raise InputError("--row, --before and --op go with --table, not with a key")
    elif not key:
        raise InputError("the key is empty")
    else:
        _explain_key(settings, key, tags, version, look_back, as_json)


def _explain_key(
    settings: Settings, key: str, tags: tuple[str, ...], version: str, look_back: int, as_json: bool
) -> None:
    from unstale.commands.explain import rules
    from unstale.commands.explain.key import explain_key

    transforms, problems = rules.read(settings.connectors)
    _warn(problems)
    found = explain_key(settings, transforms, key, tags, version, look_back)
    _warn(filter(None, [found.kafka_error]))
    if as_json:
        say_json(found.report())
    else:
        say_lines(found.lines())


def _explain_row(
    settings: Settings,
    table: str,
    row: str | None,
    before: str | None,
    op: str | None,
    as_json: bool,
) -> None:
    from unstale.commands.explain import rules
    from unstale.commands.explain.row import effect, parse

    op = op or ("c" if before is None else "u")
    if before is not None and op != "u":
        raise InputError("--before goes with an update; a deleted row goes in --row")
    if (row is None) != (op == "t"):
        raise InputError("--table needs --row, except for a truncate (--op t), which has none")
    old = None if before is None else parse("--before", before)
    new = None if row is None else parse("--row", row)
    transforms, problems = rules.read(settings.connectors)
    if not transforms:
        remedy = "no connector file with rules was read; name their directory with --connectors"
        raise InputError("\n".join([*problems, remedy]))
    _warn(problems)
    found = effect(transforms, table, op, *((new, None) if op == "d" else (old, new)))
    if as_json:
        say_json({"v": 1, **asdict(found)})
    else:
        say_lines(found.lines())


def _warn(problems: Iterable[str]) -> None:
    for problem in problems:
        for line in problem.split("\n"):
            warn(line)
