"""Names all that some rules cover, for when any of their rows may have changed."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from unstale.rules.mapper import Change, names_for
from unstale.rules.rule import Rule
from unstale.rules.spelling import Unknown


def names_of_table(rules: Iterable[Rule], change: Change) -> dict[str, Any]:
    """Any row may have come to the change's table: that is an insert of which nothing is known."""
    unfiltered = [replace(rule, ops=frozenset("c")) for rule in rules]
    return names_for(unfiltered, replace(change, op="c", after={}))


def names_of_rules(rules: Iterable[Rule]) -> dict[str, Any]:
    """Takes in the tables of every schema."""
    anywhere = Change(op="c", database="", schema=Unknown.DDL, table="any")
    return names_of_table([replace(rule, table="any") for rule in rules], anywhere)
