"""Runs every check on connectors, or on the files at some paths."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from unstale.connectors import Connector, files
from unstale.connectors.checks import (
    Finding,
    clashes,
    delivery,
    error,
    examples,
    positions,
    rules,
    settings,
    transactions,
)
from unstale.connectors.document import ParsedFile, rule_problems

_CHECKS_OF_TRANSFORM = (
    rules.check_capture,
    delivery.check_events,
    delivery.check_losses,
    positions.check,
    transactions.check,
    rules.check_names,
)
_CHECKS_OF_RAW_RULES = (
    delivery.check_raw_records,
    rules.check_capture,
    delivery.check_losses,
    positions.check,
    transactions.check,
    rules.check_names,
)


@dataclass
class Report:
    connectors: list[Connector] = field(default_factory=list)
    """These connectors are in effect: no later directory overrides them."""
    examples_run: int = 0
    findings: list[Finding] = field(default_factory=list)


def check(paths: Sequence[Path]) -> Report:
    pairs = _example_files(paths)
    # An examples file that is named alone brings its connector along.
    paths = list(dict.fromkeys(pairs.get(path) or path for path in paths))
    parsed = {each.path: each for layer in files.read(paths) for each in layer}
    report = Report(connectors=_in_effect(list(parsed.values())))
    found = [
        Finding(*problem, path=path, connector=file.name or "")
        for path, file in parsed.items()
        for problem in file.problems
    ]
    for listing in map(files.listing, paths):
        if not listing.files and not listing.problem:
            # Beside others it may be an overlay that overrides nothing yet.
            empty = "no .json files; check the path, and name each subdirectory by itself"
            found.append(Finding("", empty, is_error=not parsed, path=listing.path))
    found += findings(report.connectors)
    for path, beside in pairs.items():
        if beside is None:
            alone = "has no connector file of that name beside it; rename it"
            found.append(Finding("", alone, path=path))
        file = parsed.get(beside) if beside else None
        ran, differences = examples.run(path, file.connector if file else None)
        report.examples_run += ran
        found += differences
    report.findings = sorted(dict.fromkeys(found), key=lambda each: (each.path, not each.is_error))
    return report


def findings(connectors: Collection[Connector]) -> list[Finding]:
    """Returns each connector's own findings, and then those between connectors."""
    own = [finding for connector in connectors for finding in _own_findings(connector)]
    return own + list(clashes.check(list(connectors)))


def _own_findings(connector: Connector) -> list[Finding]:
    checks = (
        delivery.check_chain,
        rules.check_lists,
        *(_CHECKS_OF_TRANSFORM if connector.transforms else ()),
        settings.check_outdated,
        settings.check_placeholders,
        *(_CHECKS_OF_RAW_RULES if connector.raw and not connector.transforms else ()),
        rules.check_dollars,
        settings.check_secrets,
    )
    found = [error(*problem) for problem in rule_problems(connector)]
    found += [finding for check in checks for finding in check(connector)]
    return [finding.of(connector) for finding in dict.fromkeys(found)]


def _in_effect(parsed: Sequence[ParsedFile]) -> list[Connector]:
    last = {each.name: each.path.parent for each in parsed}
    return [
        each.connector
        for each in parsed
        if each.connector and (each.name is None or last[each.name] == each.path.parent)
    ]


def _example_files(paths: Sequence[Path]) -> dict[Path, Path | None]:
    """Maps each examples file to the connector file beside it."""
    given = {file for path in paths for file in files.listing(path).files}
    pairs: dict[Path, Path | None] = {}
    for directory in sorted({file.parent for file in given}):
        near = sorted(
            {*files.listing(directory).files, *(f for f in given if f.parent == directory)}
        )
        connectors = {file.stem.lower(): file for file in near if not files.is_examples(file)}
        for file in filter(files.is_examples, near):
            beside = connectors.get(file.stem.lower().removesuffix(files.EXAMPLES))
            if file in given or beside in given:
                pairs[file] = beside
    return pairs
