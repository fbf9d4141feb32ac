"""Reads the catalog, and writes the two files."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from unstale.commands.init import mysql, postgres
from unstale.commands.init.connector import Source, by_raw_topics, by_transform, connector_file
from unstale.commands.init.draft import Request
from unstale.commands.init.templates import Guess, guess
from unstale.commands.init.types import declarations
from unstale.connectors import document
from unstale.databases import catalog
from unstale.databases.engine import Kind, kind_of
from unstale.errors import InputError, UnstaleError

_ENGINES = {Kind.POSTGRES: postgres.draft, Kind.MYSQL: mysql.draft}
_SOURCE = "[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
_PLACEHOLDER = r"\$\{[^\s:{}]+:[^{}]+}"


@dataclass(frozen=True)
class Written:
    source: Source
    connector: Path
    script: Path
    guesses: Mapping[catalog.Name, Guess]
    notes: Sequence[str]


def init(request: Request) -> Written:
    kind = _kind(request.database_url)
    _refuse_bad(request)
    with catalog.reading(request.database_url) as connection:
        draft, host = _ENGINES[kind](connection, request), connection.engine.url.host
    source = draft.source
    guesses = {table.name: guess(table, request.layout, draft.home) for table in draft.tables}
    if request.is_raw:
        types = {
            table.name: declarations(table, guesses[table.name], is_mysql=kind is Kind.MYSQL)
            for table in draft.tables
        }
        route = by_raw_topics(source, guesses, types)
    else:
        route = by_transform(source, guesses)
    text = connector_file(source, draft.settings, guesses, route)
    if problems := list(document.rule_problems(json.loads(text)["config"])):
        raise InputError("\n".join(map(str, problems)))

    notes = [*(note for each in guesses.values() for note in each.notes), *draft.notes]
    if not host:
        notes.append("the URL names no host; check database.hostname and database.port")
    paths = request.folder / f"{source.name}.json", request.folder / f"{source.name}.sql"
    _create(dict(zip(paths, (text, draft.script), strict=True)))
    return Written(source, *paths, guesses, notes)


def _kind(url: str) -> Kind:
    if not url:
        raise InputError("name the database, with --database-url or UNSTALE_DATABASE_URL")
    if (kind := kind_of(url)) is None:
        raise InputError("init reads only PostgreSQL, MySQL and MariaDB; write the file by hand")
    if kind not in _ENGINES:
        raise InputError(
            f"init does not read {kind.called}'s catalog, and has written nothing; copy "
            f"examples/connectors/{kind}* from unstale's repository, and see docs/databases.md"
        )
    return kind


def _refuse_bad(request: Request) -> None:
    if request.source and not re.fullmatch(_SOURCE, request.source):
        raise InputError(
            "--source: write up to 64 letters, digits, '.', '_' or '-', a letter or digit first"
        )
    if request.user and not request.user.isprintable():
        raise InputError("--connector-user: write the name of a user")
    password = request.password
    if password and not (re.fullmatch(_PLACEHOLDER, password) and password.isprintable()):
        raise InputError(
            "--password-ref: write a config provider's placeholder in single quotes, such as "
            "'${env:NAME}' or '${file:/secrets/db.properties:password}', never the password"
        )


def _create(texts: Mapping[Path, str]) -> None:
    """All of them or none."""
    created: list[Path] = []
    try:
        if taken := [str(path) for path in texts if path.exists()]:
            remedy = "move it away, or choose another --source or --out"
            raise UnstaleError("\n".join(f"{path}: exists already; {remedy}" for path in taken))
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                created.append(path)
                file.write(text)
    except OSError as error:
        for path in created:
            path.unlink()
        place = error.filename or created[-1]
        raise UnstaleError(f"{place}: cannot be written: {error.strerror}") from None
