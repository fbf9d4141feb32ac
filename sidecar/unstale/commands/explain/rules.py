"""Reads the rules from connector files or from Redis, and finds those that can spell a name."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

from unstale.connectors import Stream, files
from unstale.rules.matcher import Matcher
from unstale.rules.rule import RulesError
from unstale.rules.spelling import Unknown
from unstale.rules.sweeps import Cover, Sweep, everything_under

_MAX_GUESSES = 1000


@dataclass(frozen=True)
class Spelling:
    """Describes one template. Redis knows only its shape, and neither its rule nor its table."""

    source: str
    rule: str | None
    table: str | None
    template: str
    sweep: Sweep


@dataclass(frozen=True)
class Reach:
    """Says that a template can spell this key or tag."""

    source: str
    rule: str | None
    table: str | None
    template: str
    kind: str
    name: str


def read(directories: Iterable[Path]) -> tuple[list[Stream], list[str]]:
    """Also returns what kept any file from being read."""
    wanted = files.load(directories)
    found, problems = [], list(wanted.problems)
    for connector in wanted.connectors.values():
        if connector.raw:
            problems.append(f"{connector.path}: has raw rules, which explain does not read")
        for stream in connector.transforms:
            try:
                stream.whole_rules()
            except RulesError:
                problems.append(f"{connector.path}: only Connect can fill in its rules' ${{...}}")
            else:
                found.append(stream)
    return found, problems


def in_files(transforms: Iterable[Stream]) -> Iterator[Spelling]:
    for transform in transforms:
        for name, rule in transform.whole_rules().items():
            for kind, templates in (("key", (*rule.keys, *rule.epochs)), ("tag", rule.tags)):
                for template in (*templates, *rule.patterns):
                    is_pattern = template in rule.patterns
                    shape = template.shape(lambda _: Unknown.TRUNCATE, is_pattern=is_pattern)
                    sweep = Sweep(kind, shape, "")
                    yield Spelling(transform.source, name, rule.table, template.text, sweep)
            for sweep in sorted(everything_under(rule.prefixes if rule.events else ())):
                text = f"an outbox event under {sweep.prefix}*"
                yield Spelling(transform.source, name, rule.table, text, sweep)


def announced(covers: Mapping[str, set[Cover]]) -> Iterator[Spelling]:
    for source, its in sorted(covers.items()):
        for sweep in sorted({cover.sweep for cover in its}):
            # An outbox that may name anything has no shape.
            for each in [sweep] if sweep.shape else sorted(everything_under([sweep.prefix])):
                yield Spelling(source, None, None, each.shape, each)


def reaching(
    spellings: Iterable[Spelling], keys: Collection[str], tags: Collection[str]
) -> list[Reach]:
    found = []
    for each in spellings:
        kind = each.sweep.kind
        names = (name.encode() for name in (tags if kind == "tag" else keys))
        for name in sorted(set.union(*Matcher([each.sweep], "").select(names))):
            found.append(
                Reach(each.source, each.rule, each.table, each.template, kind, name.decode())
            )
    return found


def likely_tags(spellings: Sequence[Spelling], key: str) -> Iterator[str]:
    """Guesses tags by filling the rules' with parts of the key: `acct:7` for `acct:summary:7`."""
    parts = list(dict.fromkeys(key.split(":")))
    shapes = sorted({each.sweep.shape for each in spellings if each.sweep.kind == "tag"})
    for shape in shapes:
        first, *rest = re.split(r"\*+", shape)
        fillings = product(parts, repeat=len(rest))
        for values in islice(fillings, _MAX_GUESSES // len(shapes) + 1):
            yield first + "".join(map(str.__add__, values, rest))
