"""Runs every check on connectors, or on the files at some paths."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from unstale.connectors import ACCEPT, Connector, files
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
    warning,
)
from unstale.connectors.document import ParsedFile, rule_problems
from unstale.redaction import shown_name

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
    """Returns each connector's findings. An error that it accepts counts as a warning."""
    between: dict[tuple[Path, str], list[Finding]] = defaultdict(list)
    for finding in clashes.check(list(connectors)):
        between[finding.path, finding.connector].append(finding)
    found = []
    for each in connectors:
        found += [error(*problem).of(each) for problem in rule_problems(each)]
        found += _accepting(each, [*own_findings(each), *between.pop((each.path, each.name), ())])
    return list(dict.fromkeys(found))


def _accepting(connector: Connector, found: Sequence[Finding]) -> Iterator[Finding]:
    accepted = connector.items(ACCEPT)
    for each in found:
        if each.is_error and each.setting in accepted:
            yield replace(each, is_error=False, message=f"{each.message} (listed in {ACCEPT})")
        else:
            yield each
    for setting in accepted:
        if not any(each.is_error and each.setting == setting for each in found):
            idle = f"{shown_name(setting)} has no error to accept, and a later one would pass"
            yield warning(ACCEPT, f"{idle}; take it out").of(connector)


def own_findings(connector: Connector) -> list[Finding]:
    """Leaves out what is wrong with the text of the rules, which keeps a file from loading."""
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
    found = [finding for check in checks for finding in check(connector)]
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
