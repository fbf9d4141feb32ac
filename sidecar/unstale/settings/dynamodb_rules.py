"""Reads the rules for DynamoDB: the transform's settings, without their prefix, as JSON."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from unstale import textfile
from unstale.connectors import jsonfile
from unstale.connectors.files import why_no_file
from unstale.connectors.jsonfile import Problem
from unstale.errors import InputError
from unstale.events.dynamodb import Tables
from unstale.rules.rule import RulesError, parse_rules


def read(path: Path | None) -> Tables | None:
    """Returns the rules, or None if no file is set. Raises InputError with every problem."""
    if path is None:
        return None
    if problem := why_no_file(path):
        raise InputError(f"{path}: {problem}")
    text = textfile.read(path)
    try:
        document, problems = jsonfile.parse(text, fraction=str)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: must hold one JSON object, between {{ and }}")
    # Rules that lack a misplaced setting would only add errors that mislead.
    if misplaced := list(_misplaced(document)):
        raise _error(path, problems + misplaced)
    settings = {key: str(value) for key, value in document.items() if key != "v"}
    settings.setdefault("source", "dynamodb")
    try:
        rules = parse_rules(settings)
    except RulesError as error:
        raise _error(path, problems + [Problem(*each) for each in error.problems.items()]) from None
    if problems:
        raise _error(path, problems)
    return Tables(settings["source"].strip(), rules)


def _misplaced(document: Mapping[str, object]) -> Iterator[Problem]:
    for key, value in document.items():
        if key == "v":
            if str(value) != "1":
                yield Problem(key, "this release reads version 1; upgrade unstale, or remove it")
        elif key.startswith("transforms."):
            yield Problem(key, "leave out transforms and its alias, as in rules.NAME.table")
        elif key != "source" and key.partition(".")[0] != "rules":
            yield Problem(key, "unknown setting; write source, rules or rules.NAME.SETTING")
        elif type(value) not in (str, int):
            yield Problem(key, "write text; a list is text with commas")


def _error(path: Path, problems: list[Problem]) -> InputError:
    return InputError("\n".join(f"{path}: {problem}" for problem in problems))
