"""A template is a cache name with placeholders, such as `acct:{account_id}:{currency|upper}`."""

import re
from collections.abc import Callable, Collection, Mapping
from datetime import date, time
from functools import lru_cache

from unstale.rules.spelling import Unknown, plain, spell, why_not

MAX_NAME_BYTES = 1024
MAX_TEMPLATE_BYTES = 512
SCHEMA = "@schema"

Row = Callable[[str], object]
"""Gives a column's value, or the `Unknown` that says why there is none."""

_Filter = Callable[[object, str], str]
_TOKEN = re.compile(r"\{\{|}}|,,|\{([^{}]*)}|[{},]")
_SPACES = (
    " \t\n\v\f\r\x1c\x1d\x1e\x1f\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006"
    "\u2008\u2009\u200a\u2028\u2029\u205f\u3000"
)


def name(template: str, /, **values: object) -> str:
    """Fills a template exactly as the transform does.

    >>> name("acct:balance:{id}:{currency}", id=7, currency="EUR")
    'acct:balance:7:EUR'

    Raises ValueError for a malformed template, and TypeError for a value that is absent or has no
    spelling, as a float has none.
    """
    return _parsed(template).name(values)


def find_column(columns: Collection[str], wanted: str) -> str | None:
    """Returns the column of exactly that name, or else the only one that differs just in case."""
    if wanted in columns:
        return wanted
    alike = [column for column in columns if column.lower() == wanted.lower()]
    return alike[0] if len(alike) == 1 else None


def trim(text: str) -> str:
    """Strips as Java does, to which a no-break space is text."""
    return text.strip(_SPACES)


def escape_shape(text: str) -> str:
    return text.replace("\\", "\\\\").replace("*", "\\*")


class Placeholder:
    """Stands for one `{column|filter|...}` of a template."""

    def __init__(self, body: str) -> None:
        self.column, *filters = (trim(word) for word in body.split("|"))
        if (
            not self.column
            or ":" in self.column
            or (self.column[0] == "@" and self.column != SCHEMA)
        ):
            raise ValueError(
                f"{{{body}}} names no column; write {{column}}, {{column|filter}} or {{@schema}}"
            )
        self.folds_case = any(word.lower() in ("lower", "upper") for word in filters)
        self._raw = self._any = False
        self._filters: list[_Filter] = []
        for word in filters:
            self._add_filter(word)

    def spell(self, value: object) -> str | None:
        value = plain(value)
        text = spell(value, raw=self._raw)
        if text is not None:
            for apply in self._filters:
                text = apply(value, text)
        return text

    def wildcard(self, value: object) -> str:
        """Returns what stands for this placeholder in a shape. One star also matches a time."""
        has_colon = ":" in (self.spell(value) or "") and not isinstance(value, date | time)
        return "**" if self._any or has_colon else "*"

    def _add_filter(self, word: str) -> None:
        kind, colon, argument = (trim(part) for part in word.partition(":"))
        self._any |= ":" in argument
        match kind.lower() + colon:
            case "raw":
                self._raw = True
            case "any":
                self._any = True
            case "lower":
                self._filters.append(lambda _, text: text.lower())
            case "upper":
                self._filters.append(lambda _, text: text.upper())
            case "null:":
                self._filters.append(lambda value, text: argument if value is None else text)
            case "bool:":
                if argument.count("/") != 1:
                    raise ValueError(f"'bool:{argument}' needs two words; write bool:true/false")
                yes, no = (trim(part) for part in argument.split("/"))
                self._filters.append(
                    lambda value, text: (yes if value else no) if isinstance(value, int) else text
                )
            case _:
                raise ValueError(
                    f"unknown filter '{word}'; "
                    "use lower, upper, raw, any, null:TEXT or bool:TRUE/FALSE"
                )


class Template:
    """Raises ValueError if `text` is malformed, saying how to mend it."""

    def __init__(self, text: str, placeholder: type[Placeholder] = Placeholder) -> None:
        if len(text.encode()) > MAX_TEMPLATE_BYTES:
            raise ValueError(f"a template is longer than {MAX_TEMPLATE_BYTES} bytes; shorten it")
        self.text = text
        self.placeholders: list[Placeholder] = []
        self._literals = [""]  # The placeholders stand between these, so there is one more.
        end = 0
        for token in _TOKEN.finditer(text):
            self._literals[-1] += text[end : token.start()]
            end = token.end()
            if token[1] is not None:
                self.placeholders.append(placeholder(token[1]))
                self._literals.append("")
            elif token[0] in "{}":
                raise ValueError(
                    f"unmatched '{token[0]}' in '{text}'; "
                    "close the placeholder, or double the brace to mean the character"
                )
            else:
                self._literals[-1] += token[0][0]
        self._literals[-1] += text[end:]

    def name(self, values: Mapping[str, object]) -> str:
        texts = []
        for placeholder in self.placeholders:
            column = find_column(values, placeholder.column)
            spelled = None if column is None else placeholder.spell(values[column])
            if spelled is None:
                got = "nothing" if column is None else type(values[column]).__name__
                raise TypeError(
                    f"{{{placeholder.column}}} in '{self.text}' needs a str, int, finite Decimal, "
                    f"bool, UUID, bytes, date, time, datetime or None; it got {got}"
                )
            texts.append(spelled)
        return self.join(texts)

    def join(self, texts: list[str]) -> str:
        """Returns the name that has these texts in place of the placeholders."""
        return self._literals[0] + "".join(map(str.__add__, texts, self._literals[1:]))

    def expand(self, row: Row) -> tuple[str, Unknown | None]:
        """Returns the whole name, or its start and why it ends there."""
        text = self._literals[0]
        for placeholder, literal in zip(self.placeholders, self._literals[1:], strict=True):
            value = row(placeholder.column)
            spelled = placeholder.spell(value)
            if spelled is None:
                return text, why_not(value)
            if len((text + spelled + literal).encode()) > MAX_NAME_BYTES:
                return text, Unknown.TOO_LONG
            text += spelled + literal
        return text, None

    def shape(self, row: Row, *, is_pattern: bool = False) -> str:
        """Returns the shape that matches this template's names, `row`'s included; see `sweeps`."""
        literals = self._literals.copy()
        if is_pattern:
            literals[-1] = literals[-1][:-1]
        wildcards = [each.wildcard(row(each.column)) for each in self.placeholders]
        shape = waiting = ""
        for literal, wildcard in zip(literals, [*wildcards, "**" * is_pattern], strict=True):
            if literal:
                shape, waiting = shape + waiting + escape_shape(literal), ""
            # Two wildcards side by side could hold a time and more: together they match anything.
            waiting = "**" if waiting and wildcard else waiting + wildcard
        return shape + waiting


def without_spacing(template: Template) -> Template:
    """Returns the template without the white space that its placeholders ignore."""

    def tighten(word: str) -> str:
        kind, colon, argument = map(trim, word.partition(":"))
        parts = argument.split("/") if kind.lower() == "bool" else [argument]
        return kind + colon + "/".join(map(trim, parts))

    def replace(token: re.Match[str]) -> str:
        return f"{{{'|'.join(map(tighten, token[1].split('|')))}}}" if token[1] else token[0]

    return Template(_TOKEN.sub(replace, template.text))


def parse_list(text: str) -> list[Template]:
    """Parses a comma-separated list, ignoring blank items and the spaces around each."""
    commas = [token.start() for token in _TOKEN.finditer(text) if token[0] == ","]
    items = (text[a + 1 : b] for a, b in zip([-1, *commas], [*commas, len(text)], strict=True))
    return [Template(trim(item)) for item in items if trim(item)]


_parsed = lru_cache(maxsize=4096)(Template)
