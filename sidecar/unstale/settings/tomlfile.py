"""The TOML file of settings."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path

from unstale import textfile
from unstale.errors import InputError
from unstale.settings import NAMED, OPTIONS, PASSWORDS, SECRETS, flags_for

NAMED_KEY = re.compile(
    rf"(?P<table>{'|'.join(NAMED)})\.(?P<name>.+)\.(?P<key>[^.]+)", re.IGNORECASE
)
_VERSION = 1


def read(path: Path, problems: list[str]) -> dict[str, str]:
    """Each value as a variable would spell it, by its dotted name in lower case."""
    try:
        document = tomllib.loads(textfile.read(path))
        leaves = list(_leaves(document, ""))
    except ValueError as error:
        raise InputError(
            f"{path}: not TOML: {error}; text needs quotes, and a key one value"
        ) from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply; a value is at most a plain list") from None
    fixed = [option.in_file for option in (OPTIONS | flags_for(OPTIONS)).values()]
    passwords = [OPTIONS[name].in_file for name in PASSWORDS]
    found: dict[str, str] = {}
    for spelled, value in leaves:
        table, dot, _ = spelled.lower().partition(".")
        if value == {} and dot and table in NAMED:
            spelled, value = f"{spelled}.{next(iter(NAMED[table]))}", ""
        key, items, known = spelled.lower(), value if isinstance(value, list) else [value], fixed
        if named := NAMED_KEY.fullmatch(spelled):  # The name keeps its case.
            section = f"{table}.{named['name']}."
            own = [*NAMED[table], *(f"{name}_file" for name in NAMED[table] if name in SECRETS)]
            key, known = section + named["key"].lower(), [section + name for name in own]
        if key == "v":
            if value != _VERSION:
                problems.append(f"{path}: v: this release reads version {_VERSION}; upgrade it")
        elif value == {} and any(name.startswith(f"{key}.") for name in (*known, "entities.")):
            continue
        elif key not in known:
            problems.append(f"{path}: {spelled}: unknown; the nearest is {_nearest(key, known)}")
        elif key in found:
            problems.append(f"{path}: {spelled}: is set twice; keep one")
        elif key in passwords and not isinstance(value, str):
            problems.append(f"{path}: {spelled}: write it in quotes")
        elif not all(type(item) in (str, int, float, bool) for item in items):
            problems.append(f"{path}: {spelled}: write text, a number or a list of them")
        else:
            found[key] = ",".join(map(str, items))
    return found


def _leaves(table: Mapping[str, object], prefix: str) -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{prefix}{key.strip()}.")
        else:
            yield prefix + key.strip(), value


def _nearest(key: str, known: Iterable[str]) -> str:
    misplaced = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
    section, _, name = get_close_matches(key, misplaced or list(known), 1, 0)[0].rpartition(".")
    return f"{name} under [{section}]"
