"""Reads settings from flags, then variables, then the TOML file."""

from collections.abc import Callable, Collection, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from unstale.access import read_secret
from unstale.errors import InputError
from unstale.rules.rule import Entity
from unstale.settings import (
    NAMED,
    OPTIONS,
    PASSWORDS,
    RELATED,
    SECRETS,
    Settings,
    flag,
    tomlfile,
    values,
    variable,
)
from unstale.settings.conflicts import conflicts


def load(
    flags: Mapping[str, str | None],
    environment: Mapping[str, str],
    needed: Collection[str] = OPTIONS.keys(),
) -> Settings:
    """Raises InputError with every problem. An empty flag or variable counts as not set.

    Only the `needed` settings must have their files, so that each machine can hold only the
    secrets of its own commands.
    """
    config = (flags.get("config") or environment.get(variable("config")) or "").strip()
    problems: list[str] = []
    in_file = tomlfile.read(Path(config), problems) if config else {}
    needed = {each for name in needed for each in (name, *RELATED.get(name, ()))}

    def toml(key: str) -> _Given:
        return _Given(f"{config}: {key}", in_file.get(key, ""), Path(config).parent)

    def places(name: str, key: str) -> list[_Given]:
        by_flag = _Given(flag(name), flags.get(name) or "")
        return [by_flag, _Given(variable(name), environment.get(variable(name), "")), toml(key)]

    parsed: dict[str, Any] = {}
    secret_files: dict[str, Path] = {}
    for name, option in OPTIONS.items():
        files = places(f"{name}_file", f"{option.in_file}_file") if name in SECRETS else []
        try:
            given = _choose(places(name, option.in_file), files, is_needed=name in needed)
            parsed[name] = (given or _Given("", option.default)).parsed(name, option.parse)
            secret_files |= {name: given.file} if given and given.file else {}
        except ValueError as error:
            problems.append(str(error))
    named: dict[str, dict[str, dict[str, Any]]] = {table: {} for table in NAMED}
    found = filter(None, map(tomlfile.NAMED_KEY.fullmatch, in_file))
    for table, member in dict.fromkeys(each.group("table", "name") for each in found):
        own = named[table][member] = {}
        for name, parse in NAMED[table].items():
            key = f"{table}.{member}.{name}"
            try:
                if given := _choose([toml(key)], [toml(f"{key}_file")], is_needed=name in needed):
                    own[name] = given.parsed(name, parse)
            except ValueError as error:
                problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))
    entities = {name: Entity(**own) for name, own in named["entities"].items()}
    settings = Settings(
        **parsed, sources=named["sources"], entities=entities, secret_files=secret_files
    )
    if problems := list(conflicts(settings, needed)):
        raise InputError("\n".join(problems))
    return settings


class _Given(NamedTuple):
    place: str
    text: str
    folder: Path = Path()
    """Where a relative path starts."""
    file: Path | None = None
    """That the text was read from."""

    def parsed(self, name: str, parse: Callable[[str], object]) -> Any:
        # A space may be part of a password.
        text = self.text.strip("\r\n") if name in PASSWORDS else self.text.strip()
        try:
            value = parse(text)
        except ValueError as error:
            raise ValueError(f"{self.place}: {error}") from None
        if isinstance(value, tuple):
            return tuple(self.folder / each if isinstance(each, Path) else each for each in value)
        return self.folder / value if isinstance(value, Path) else value


def _choose(places: list[_Given], files: list[_Given], *, is_needed: bool) -> _Given | None:
    """From the first place that sets the value, or names its file. May raise ValueError."""
    for direct, named in zip_longest(places, files, fillvalue=_Given("", "")):
        path = named.parsed("", values.file)
        if path and direct.text.strip():
            raise ValueError(f"{direct.place} and {named.place} are both set; keep one")
        if direct.text.strip():
            return direct
        try:
            if path:
                return _Given(named.place, read_secret(path), file=path)
        except ValueError as error:
            if is_needed:
                raise ValueError(f"{named.place}: {error}") from None
            break
    return None
