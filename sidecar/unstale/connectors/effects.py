"""What a change to a connector's rules does to the cache, in words."""

from collections.abc import Iterator, Mapping

from unstale.connectors.document import transforms_by_alias
from unstale.events.raw.source import own_settings, parse_source
from unstale.rules.rule import Rule, RulesError, rules_in
from unstale.rules.spelling import Unknown

_Names = dict[object, set[str]]
"""Each rule's widest names, by what its fingerprint depends on."""


def of(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    try:
        before, raw = _transformed(old) | _raw(old), _raw(new)
        after = _transformed(new) | raw
    except RulesError:
        return ["may invalidate all that its rules cover, once"]
    return list(_in_words(before, after, is_raw=bool(raw)))


def _in_words(before: _Names, after: _Names, *, is_raw: bool) -> Iterator[str]:
    # Raw rules reach the worker from its files, and not through Connect.
    when = ", when the worker restarts" if is_raw else ""
    if changed := {name for key in after.keys() - before.keys() for name in after[key]}:
        yield f"invalidates {_listed(changed)} once{when}"
    if dropped := set().union(*before.values()).difference(*after.values()):
        yield f"no longer invalidates {_listed(dropped)}{when}"


def _transformed(config: Mapping[str, str]) -> _Names:
    return {
        (
            settings.get("source"),
            settings.get("before.image", "auto").lower(),
            _essence(rule),
        ): _names(rule)
        for settings in transforms_by_alias(config).values()
        for rule in rules_in(settings)
    }


def _raw(config: Mapping[str, str]) -> _Names:
    if not own_settings(config):
        return {}
    source = parse_source(config)
    return {(source.name, each.fingerprint): _names(each.rule) for each in source.rules}


def _essence(rule: Rule) -> object:
    kinds = (rule.tags, rule.keys, rule.patterns, rule.epochs)
    templates = ([each.text for each in kind] for kind in kinds)
    lists = (*templates, rule.ops, rule.columns, rule.immutable, rule.prefixes)
    return rule.table, rule.version, rule.events, *map(frozenset, lists)


def _names(rule: Rule) -> set[str]:
    cut = (each.expand(lambda _: Unknown.DDL) for each in rule.templates)
    names = {f"{text}*" if why else text for text, why in cut}
    return names | {f"{prefix}*" for prefix in rule.prefixes if rule.events}


def _listed(names: set[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))
