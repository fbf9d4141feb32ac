"""Spells a decorated function's key and tags from its arguments."""

import inspect
import math
import sys
import typing
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import combinations
from types import SimpleNamespace
from typing import Any

from unstale.cache import checks, codecs
from unstale.cache.entry import Identity, identity_of
from unstale.rules.template import Placeholder, Template, trim

if sys.version_info >= (3, 14):
    from annotationlib import Format

_BY_PLACE_OR_NAME = inspect.Parameter.POSITIONAL_OR_KEYWORD
_MAX_INJECTED = 3

_PLAIN = frozenset({int, str, bool, type(None)})
"""Equal values of one of these types are spelled alike, and never change."""

CallNames = tuple[str, list[str], Identity | None]
"""A call's names are its key, its tags and the identity that its entry records."""


class _Argument(Placeholder):
    """Adds what only Python can do to a placeholder: `{user.id}` and `{filters|hash}`."""

    def __init__(self, body: str) -> None:
        words = body.split("|")
        others = [word for word in words[1:] if trim(word).lower() != "hash"]
        super().__init__("|".join([words[0], *others]))
        self._is_hashed = len(others) < len(words) - 1
        self.parameter, *self._path = self.column.split(".")
        self.is_bare = len(words) == 1 and not self._path

    def value_in(self, arguments: Mapping[str, Any]) -> object:
        value = arguments[self.parameter]
        for step in self._path:
            value = value[step] if isinstance(value, Mapping) else getattr(value, step)
        return codecs.digest(value) if self._is_hashed else value


class Signature:
    def __init__(
        self, function: Callable[..., Any], key: str, tags: Iterable[str], ignore: Iterable[str]
    ) -> None:
        self._function = function
        self._remembered: Callable[..., CallNames | None] | None = None
        self._signature, self._returns = _inspect(function)
        self._key = Template(checks.text("key", key), _Argument)
        self._tags = [Template(tag, _Argument) for tag in checks.texts("tags", tags)]
        declared = self._signature.parameters
        is_simple = all(each.kind <= each.POSITIONAL_OR_KEYWORD for each in declared.values())
        self._positional = list(declared) if is_simple else []

        title, parameters = function.__qualname__, declared.keys()
        ignored, in_key = set(checks.texts("ignore", ignore)), _parameters(self._key)
        if unknown := in_key.union(ignored, *map(_parameters, self._tags)) - parameters:
            raise ValueError(f"{title} has no parameter {', '.join(sorted(unknown))}")
        if forgotten := [name for name in parameters if name not in in_key | ignored]:
            raise ValueError(
                f"{title}: the key {key!r} leaves out {', '.join(forgotten)}, so callers that "
                f"differ in it would get each other's values; add it, or pass ignore={forgotten}"
            )
        by_place = [name for name in declared if declared[name].kind <= _BY_PLACE_OR_NAME]
        has_rest = any(each.kind == each.VAR_POSITIONAL for each in declared.values())
        self._most_args = math.inf if has_rest else len(by_place)
        # A wrapper shows the signature of what it wraps, even if it supplies some arguments itself.
        is_wrapper = hasattr(function, "__wrapped__")
        places = [at for at, name in enumerate(by_place) if is_wrapper and name not in in_key]
        self._injections = [
            chosen for count in range(_MAX_INJECTED) for chosen in combinations(places, count + 1)
        ]

    def return_type(self) -> object:
        """Resolves the annotation late, for it may name a class that is defined further down."""
        annotation = self._signature.return_annotation
        holder = SimpleNamespace(__annotations__={"return": annotation})
        names = getattr(inspect.unwrap(self._function), "__globals__", {})
        is_given = annotation is not inspect.Signature.empty
        return typing.get_type_hints(holder, names)["return"] if is_given else Any

    def remember(self, calls: int) -> None:
        """Keeps the names of this many calls, since spelling them would be most of a local hit."""
        declared = self._signature.parameters.values()
        if all(each.default is each.empty or type(each.default) in _PLAIN for each in declared):
            self._remembered = lru_cache(calls, typed=True)(self._if_clear)

    def of_call(self, args: Any, kwargs: Any) -> CallNames | None:
        """Returns None if a wrapper that supplies ignored arguments would give other names."""
        values = (*args, *kwargs.values()) if kwargs else args
        if self._remembered and _PLAIN.issuperset(map(type, values)):
            return self._remembered(*args, **kwargs)
        return self._if_clear(*args, **kwargs)

    def names(self, args: Any, kwargs: Any) -> CallNames:
        if not kwargs and self._positional and len(args) == len(self._positional):
            arguments = dict(zip(self._positional, args, strict=True))  # Binding is slow.
        else:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            arguments = bound.arguments
        key, parts = _spell(self._key, arguments)
        tags = [_spell(tag, arguments)[0] for tag in self._tags]
        return key, tags, identity_of([self._returns, *parts])

    def _if_clear(self, /, *args: Any, **kwargs: Any) -> CallNames | None:
        names = self.names(args, kwargs)
        for places in self._injections:
            if places[0] < len(args) <= self._most_args - len(places):
                shifted = list(args)
                for place in places:
                    shifted.insert(place, None)
                with suppress(Exception):  # A session, for one, cannot stand in a key.
                    if self.names(shifted, kwargs) != names:
                        return None
        return names

    def gives(self, names: CallNames, args: Any, kwargs: Any) -> bool:
        """Says whether the arguments, which their owner may have changed, still give the names."""
        try:
            return self.names(args, kwargs) == names
        except Exception:
            return False


def _inspect(function: Callable[..., Any]) -> tuple[inspect.Signature, str]:
    """Returns the signature, and the return annotation as a text that every process agrees on."""
    try:
        signature = as_text = inspect.signature(function)
    except NameError:  # Python 3.14 evaluates annotations only now, and one names an absent type.
        if sys.version_info >= (3, 14):
            signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
            as_text = inspect.signature(function, annotation_format=Format.STRING)
        else:
            raise
    returns = as_text.return_annotation
    return signature, returns if isinstance(returns, str) else inspect.formatannotation(returns)


def _arguments(template: Template) -> list[_Argument]:
    return typing.cast("list[_Argument]", template.placeholders)


def _parameters(template: Template) -> set[str]:
    return {each.parameter for each in _arguments(template)}


def _spell(template: Template, arguments: Mapping[str, Any]) -> tuple[str, list[str | None]]:
    """Returns the name, and parts that keep what spelling drops, such as the space in "a "."""
    texts: list[str] = []
    parts: list[str | None] = []
    for placeholder in _arguments(template):
        value = arguments[placeholder.parameter]
        # Most arguments are their own spelling, and the long way is a sixth of a hit's cost.
        if placeholder.is_bare and (
            (type(value) is int and value.bit_length() <= 64)
            or (type(value) is str and value.isascii() and value[-1:] != " ")
        ):
            texts.append(own := str(value))
            parts.append(own)
            continue
        value = placeholder.value_in(arguments)
        if (text := placeholder.spell(value)) is None:
            raise TypeError(
                f"{{{placeholder.column}}} in {template.text!r} got a {type(value).__name__}, "
                f"which has no spelling; name an attribute, or write {{{placeholder.column}|hash}}"
            )
        texts.append(checks.text(placeholder.column, text))
        padding = value[len(value.rstrip(" ")) :] if isinstance(value, str) else ""
        parts.append(None if value is None else text + padding)
    return template.join(texts), parts
