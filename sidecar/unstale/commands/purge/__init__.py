"""`unstale purge`."""

import click

from unstale.commands.common import json_flag, require_utf8, with_settings
from unstale.commands.output import counted, sample, say, say_json, say_lines, warn
from unstale.errors import InputError
from unstale.settings import Settings


@click.command(
    epilog="""\b
Examples:
  unstale purge --tag acct:7 --tag cust:3
  unstale purge --key acct:summary:7
  unstale purge --pattern 'acct:*' --dry-run
  unstale purge --pattern 'report:2026:*' --sweep-prefixes report:"""
)
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Without the tag prefix.")
@click.option("--key", "keys", multiple=True, metavar="KEY", help="An exact key.")
@click.option("--pattern", "patterns", multiple=True, metavar="PREFIX*", help="Of keys and tags.")
@click.option("--dry-run", is_flag=True, help="Show what would go, and change nothing.")
@json_flag
@with_settings("redis_url", "namespace", "tag_prefix", "sweep_prefixes")
def purge(
    settings: Settings,
    tags: tuple[str, ...],
    keys: tuple[str, ...],
    patterns: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
) -> None:
    """Invalidate straight in Redis. Each flag repeats.

    Guarded entries go at once, and are not counted. A Redis holds more than cache, so a pattern
    reaches only plain keys that a rule's template spells or that lie under a sweep prefix.
    """
    from unstale.commands.purge.work import purge as purge_all
    from unstale.rules.sweeps import everything_under
    from unstale.store.client import Store

    names = (*tags, *keys, *patterns)
    if not names:
        raise InputError("say what to purge, with --tag, --key or --pattern")
    require_utf8("a name", *names)
    if inner := [pattern for pattern in patterns if "*" in pattern[:-1]]:
        warn(f"in {inner[0]}, only a * at the end is a wildcard")

    store = Store(settings.redis_url, settings.layout)
    allowed = everything_under(settings.sweep_prefixes)
    purged = purge_all(store, tags, keys, patterns, allowed=allowed, dry_run=dry_run)
    for pattern in purged.unswept:
        remedy = "no rule covers it; allow it with --sweep-prefixes"
        warn(f"{pattern} reaches no plain key: {remedy}")
    if as_json:
        say_json({"v": 1, "dry_run": dry_run, **vars(purged)})
        return
    count = counted(purged.keys, "plain key")
    say(f"Would delete {count}." if dry_run else f"Deleted {count}.")
    say_lines(sample(purged.examples, purged.keys))
