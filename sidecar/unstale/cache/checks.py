"""Checks the arguments of the library's calls. Each error names the argument."""

import functools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any

TagsByKey = Iterable[str] | Mapping[str, Iterable[str]] | Callable[[str], Iterable[str]]

MAX_TAGS = 1000
MAX_KEYS = 10_000
_MAX_SECONDS = 10 * 365 * 86_400
_TEXTS, _ITERABLES = (str, bytes), (list, tuple, Iterable)  # The abstract class is slow to ask.


def seconds(name: str, value: object) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number of seconds, not {type(value).__name__}")
    if not 0 <= float(value) <= _MAX_SECONDS:
        raise ValueError(f"{name} must be from 0 seconds to ten years, not {value}")
    return float(value)


def positive_seconds(name: str, value: object) -> float:
    if not (checked := seconds(name, value)):
        raise ValueError(f"{name} must be more than 0 seconds")
    return checked


def number(name: str, value: object, least: float, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not least <= float(value) <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value}")
    return float(value)


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeError:
            raise ValueError(f"{name} holds half of a surrogate pair") from None
    return value


def texts(name: str, values: object, most: float = math.inf) -> list[str]:
    # A str is iterable too, and would be taken letter by letter.
    if isinstance(values, _TEXTS) or not isinstance(values, _ITERABLES):
        raise TypeError(f"{name} must be a list of str, not {type(values).__name__}")
    checked = list(values)
    for value in checked:
        if type(value) is not str or not value.isascii():
            text(f"each of {name}", value)
    if len(checked) > most:
        raise ValueError(f"{name} has {len(checked):,} members, and the limit is {most:,}")
    return checked


def function(name: str, value: object) -> Callable[..., Any]:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {type(value).__name__}; do not call it")
    return value


def tags_by_key(tags: TagsByKey) -> Callable[[str], list[str]]:
    """Turns each form of `get_many`'s tags into a function that gives a key's checked tags."""
    if callable(tags) or isinstance(tags, Mapping):
        its = tags if callable(tags) else functools.partial(_listed_tags, tags)
        return lambda key: texts("tags", its(key), MAX_TAGS)
    shared = texts("tags", tags, MAX_TAGS)
    return lambda _: shared


def _listed_tags(tags: Mapping[str, Iterable[str]], key: str) -> object:
    try:
        return tags[key]
    except KeyError:
        raise ValueError(f"tags leaves out the key {key!r}; if it has none, give it []") from None
