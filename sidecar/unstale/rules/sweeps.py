"""A sweep says which plain keys and tag sets a scan of Redis is to delete.

A shape is a template without its column names. In it `*` is colon-free text or a time, `**` is any
text, and a backslash makes the next character literal. An empty shape reaches no plain key: it
stands for its prefix's stamp alone.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from unstale.rules.template import escape_shape

TIME = r"(?:\d{4}-\d\d-\d\d[Tt])?\d\d:[0-5]\d:[0-5]\d(?:\.\d+)?[Zz]?"
"""This regular expression matches the times that one `*` may stand for, despite their colons."""


class Sweep(NamedTuple):
    """Reaches the names of one kind, `tag` or `key`, that have this shape and this prefix."""

    kind: str
    shape: str
    prefix: str

    @classmethod
    def all_in(cls, objects: Iterable[Mapping[str, str]]) -> set["Sweep"]:
        return {
            cls(each["kind"], each["shape"], each["prefix"]) for each in objects if each["shape"]
        }


class Cover(NamedTuple):
    """A source announces each of its templates as a cover. `rule` changes when the rule does."""

    sweep: Sweep
    rule: str

    @classmethod
    def of(cls, fields: Mapping[str, str]) -> "Cover":
        sweep = Sweep(fields["kind"], fields["shape"], fields["prefix"])
        return cls(sweep, fields.get("rule") or "")

    @classmethod
    def all_in(cls, objects: Iterable[Mapping[str, str]]) -> set["Cover"]:
        return set(map(cls.of, objects))


def under(prefix: str, sweeps: Iterable[Sweep]) -> set[Sweep]:
    """Returns the parts of `sweeps` that start with `prefix`."""
    return {
        sweep._replace(prefix=max(prefix, sweep.prefix, key=len))
        for sweep in sweeps
        if sweep.shape and (prefix.startswith(sweep.prefix) or sweep.prefix.startswith(prefix))
    }


def everything_under(prefixes: Iterable[str]) -> set[Sweep]:
    return {
        Sweep(kind, f"{escape_shape(prefix)}**", prefix)
        for prefix in prefixes
        for kind in ("tag", "key")
    }
