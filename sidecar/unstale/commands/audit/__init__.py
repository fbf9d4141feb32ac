"""`unstale audit`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import click

from unstale.commands.common import FAILED, json_flag, require_utf8, with_settings
from unstale.commands.output import say_json, say_lines
from unstale.errors import InputError
from unstale.settings import Settings

if TYPE_CHECKING:
    from unstale.commands.audit.compare import Report

_LISTED = 20


@click.command(
    epilog="""\b
Examples:
  unstale audit --loader bank.audit:load --pattern 'acct:*'
  unstale audit --loader bank.audit:load --pattern 'cust:*' --sample 1000 --budget 5 --json"""
)
@click.option(
    "--loader",
    required=True,
    metavar="MODULE:FUNCTION",
    help="Takes a key. Returns text, bytes or a JSON value, or None for no such row.",
)
@click.option("--pattern", required=True, metavar="PREFIX*", help="The keys that it can load.")
@click.option(
    "--sample",
    type=click.IntRange(1, 100_000),
    default=100,
    metavar="N",
    help="How many keys to compare. [default 100]",
)
@json_flag
@with_settings("budget", "redis_url", "namespace", "tag_prefix")
def audit(settings: Settings, loader: str, pattern: str, sample: int, as_json: bool) -> None:
    """Compare a sample of plain keys with their source.

    A difference counts only if it outlasts --budget. The loader is imported from the current
    directory, and must read the source, not the cache. The audit writes nothing and prints no
    value. It exits with 1 on a mismatch, if the loader fails, or if nothing could be compared.
    """
    from unstale.commands.audit import loaders
    from unstale.commands.audit.compare import Audit
    from unstale.store.client import Store

    if not pattern or "*" in pattern[:-1]:
        raise InputError("--pattern: write a prefix with one * at its end, such as 'acct:*'")
    require_utf8("--pattern:", pattern)
    store = Store(settings.redis_url, settings.layout)
    # What the loader prints must not end up inside the report.
    with redirect_stdout(sys.stderr), loaders.calling(loaders.find(loader)) as load:
        report = Audit(store, load, settings.budget).run(pattern, sample)
    if as_json:
        verdict = {"ok": report.ok, "budget_s": settings.budget, "compared": report.compared}
        say_json({"v": 1, **verdict, **vars(report)})
    else:
        say_lines(_summary(report, settings.budget))
    say_lines(_problems(report, pattern), is_problem=True)
    if not report.ok:
        raise SystemExit(FAILED)


def _summary(report: "Report", budget_s: float) -> Iterator[str]:
    found = f"{'' if report.found_is_all else 'at least '}{report.found:,}"
    stale = len(report.mismatches)
    yield (
        f"Compared {report.compared:,} of {found} {'key' if found == '1' else 'keys'}: "
        f"{report.matched:,} matched, {report.caught_up:,} caught up, "
        f"{stale:,} differed for over {budget_s:g} s."
    )
    yield from _some(report.mismatches)
    if report.gone or report.not_strings:
        yield f"Skipped: {report.gone:,} gone, {report.not_strings:,} not strings."
    if report.mismatches and report.compared == stale:
        yield "All differ, so first check that the loader spells values as the application does."
    if report.mismatches:
        yield "unstale explain KEY shows the rules and the events that reach a key."


def _problems(report: "Report", pattern: str) -> Iterator[str]:
    if report.undecided:
        yield "warning: undecided, since they kept differing but kept getting a new TTL:"
        yield from _some(report.undecided)
    if failures := report.loader_failures:
        yield f"error: the loader failed on {len(failures):,} of the keys; mend it, or --pattern:"
        yield from _some([f"{key}: {reason}" for key, reason in sorted(failures.items())])
    if not report.found:
        yield f"error: nothing was compared: no plain key matches {pattern}; check --redis-url too"
    elif not report.compared:
        yield "error: nothing was compared, so this is no pass"


def _some(lines: Sequence[str]) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:_LISTED])
    if lines[_LISTED:]:
        yield f"  and {len(lines) - _LISTED:,} more, which --json lists"
