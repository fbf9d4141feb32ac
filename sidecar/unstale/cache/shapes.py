"""Tests a key or a tag against the shapes of templates. `rules/sweeps.py` defines a shape."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import cached_property
from itertools import islice, pairwise, product

from unstale.cache import respelling
from unstale.rules.spelling import Unknown
from unstale.rules.sweeps import TIME, Sweep, everything_under
from unstale.rules.template import MAX_NAME_BYTES, Template
from unstale.store.names import Names

KEY, TAG = "key", "tag"
_MAX_RESPELLINGS = 16
_TOKEN = re.compile(r"\\(.)|\*+|.", re.DOTALL)


class Shape:
    """Stands for one template of a key or of a tag."""

    def __init__(self, sweep: Sweep) -> None:
        self.kind, self.text, self.prefix = self._sweep = sweep

    @cached_property
    def stamp(self) -> str:
        """Names the stamp that the worker deletes when the template is added or removed."""
        names = Names()
        names.widen([self._sweep])
        return names.stamps()[0]

    def spells(self, name: str) -> bool:
        if len(name) > MAX_NAME_BYTES:  # The transform widens such a name to a pattern.
            return name.startswith(self.prefix) and bool(self._parts[1])
        values = self._values(name)
        return values is not None and not any(map(respelling.is_no_value, values))

    def respellings(self, name: str) -> Iterator[str]:
        """Yields the name in each spelling that its values may have in the transform."""
        if len(name) <= MAX_NAME_BYTES and (values := self._values(name)):
            first, *rest = self._parts[0]
            choices = ([value, *respelling.of(value)] for value in values)
            for chosen in islice(product(*choices), 1, _MAX_RESPELLINGS):
                yield first + "".join(map(str.__add__, chosen, rest))

    def _values(self, name: str) -> tuple[str, ...] | None:
        found = self._pattern.fullmatch(name)
        return found.groups() if found else None

    @cached_property
    def _parts(self) -> tuple[list[str], list[str]]:
        """Has the literal texts, and the wildcards that stand between them."""
        literals, wildcards = [""], []
        for token in _TOKEN.finditer(self.text):
            if token[0].startswith("*"):
                wildcards.append(token[0])
                literals.append("")
            else:
                literals[-1] += token[1] or token[0]
        return literals, wildcards

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """Names hold users' text, so a wildcard keeps its first match wherever that is as good."""
        (pattern, *literals), wildcards = map(re.escape, self._parts[0]), self._parts[1]
        for (wildcard, following), literal in zip(
            pairwise([*wildcards, ""]), literals, strict=True
        ):
            end = literal if following else rf"{literal}\Z"
            if wildcard == "*":
                pattern += f"({TIME}|(?>[^:]*?(?={end})))"
            else:
                pattern += "(.*?)" if following == "*" else f"((?>.*?(?={end})))"
            pattern += literal
        return re.compile(pattern, re.DOTALL | re.ASCII)


class Shapes:
    """Finds the shapes that fit a name, in a time that hardly grows with their number."""

    def __init__(self, sweeps: Iterable[Sweep]) -> None:
        # An outbox that may name anything has no shape.
        whole = {
            each
            for sweep in sweeps
            for each in ([sweep] if sweep.shape else everything_under([sweep.prefix]))
        }
        self.all = [Shape(sweep) for sweep in sorted(whole)]
        self._by_start: dict[tuple[str, str], list[Shape]] = defaultdict(list)
        for shape in self.all:
            self._by_start[shape.kind, shape.prefix].append(shape)
        self._lengths = {len(shape.prefix) for shape in self.all}

    @classmethod
    def of_templates(cls, texts: Iterable[str]) -> "Shapes":
        """Takes each for a key and for a tag. It raises ValueError for a malformed one."""
        sweeps = []
        for text in texts:
            if "*" in text[:-1]:
                raise ValueError(f"in {text!r}, only a * at the end is a wildcard; write {{name}}")
            template, is_pattern = Template(text), text.endswith("*")
            shape = template.shape(lambda _: Unknown.MISSING_COLUMN, is_pattern=is_pattern)
            if not shape:
                raise ValueError("a template may not be empty; '*' stands for every name")
            prefix = template.expand(lambda _: Unknown.MISSING_COLUMN)[0].removesuffix("*")
            sweeps += [Sweep(kind, shape, prefix) for kind in (KEY, TAG)]
        return cls(sweeps)

    def spelling(self, kind: str, name: str) -> list[Shape]:
        return [shape for shape in self._candidates(kind, name) if shape.spells(name)]

    def respellings(self, kind: str, name: str) -> set[str]:
        return {each for shape in self._candidates(kind, name) for each in shape.respellings(name)}

    def _candidates(self, kind: str, name: str) -> Iterator[Shape]:
        for length in self._lengths:
            if length <= len(name):
                yield from self._by_start.get((kind, name[:length]), ())


def guess_shape(name: str) -> str:
    """Guesses the shape of a name that no template spells: `acct:balance:7` has `acct:balance:*`.

    The words before the first value stay. If every part is a word, only the first does.
    """
    parts = name[:MAX_NAME_BYTES].split(":")
    words = [bool(re.fullmatch("[A-Za-z][A-Za-z_-]*", part)) for part in parts]
    kept = max(words.index(False), 1) if False in words else 1
    if not words[0]:
        parts[0] = re.sub(r"[^\W_]*\d.*", "*", parts[0], flags=re.DOTALL)
    return ":".join([*parts[:kept], *"*" * (len(parts) - kept)])


def nearest(shapes: Iterable[Shape], name: str) -> Shape:
    by_text = {shape.text: shape for shape in shapes}
    return by_text[get_close_matches(guess_shape(name), by_text, 1, 0)[0]]
