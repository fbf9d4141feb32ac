"""`unstale init`."""

import shlex
from pathlib import Path

import click

from unstale.commands.common import json_flag, with_settings
from unstale.commands.output import say, say_json, warn
from unstale.settings import Settings


@click.command(
    epilog="""\b
Examples:
  unstale init orders customers --database-url postgresql://app@db/shop
  unstale init sales.orders --source shop --out connectors/ --connector-user debezium
  unstale init orders --database-url mysql://app@db/shop --kafka kafka:9092
  unstale init orders --password-ref '${file:/secrets/db.properties:password}'"""
)
@click.argument("tables", metavar="TABLE...", nargs=-1, required=True)
@click.option("--source", metavar="NAME", help="Names the connector. [default the database's name]")
@click.option(
    "--out",
    metavar="DIR",
    type=click.Path(path_type=Path, file_okay=False),
    default=".",
    help="Where to write the files. [default .]",
)
@click.option("--connector-user", metavar="USER", help="Debezium's login. [default the URL's]")
@click.option(
    "--password-ref",
    metavar="PLACEHOLDER",
    help="Where Connect finds that login's password. [default ${env:SOURCE_PASSWORD}]",
)
@click.option("--raw", is_flag=True, help="For raw topics: no transform, and types in each rule.")
@json_flag
@with_settings("database_url", "kafka", "topic")
def init(
    settings: Settings,
    tables: tuple[str, ...],
    source: str | None,
    out: Path,
    connector_user: str | None,
    password_ref: str | None,
    raw: bool,
    as_json: bool,
) -> None:
    """Write a connector file and its SQL for tables of PostgreSQL, MySQL or MariaDB.

    SOURCE.json gets rules made from primary and foreign keys. SOURCE.sql is for the database's
    administrator. It changes nothing in the database, and overwrites no file.
    """
    from unstale.commands.init import draft, files

    own_url = settings.sources.get(source or "", {}).get("database_url")
    request = draft.Request(
        database_url=own_url or settings.database_url,
        tables=tables,
        folder=out,
        kafka=settings.kafka,
        topic=settings.topic,
        layout=settings.layout,
        source=source,
        user=connector_user,
        password=password_ref,
        is_raw=raw,
    )
    written = files.init(request)
    if as_json:
        rules = [
            {"table": str(name), "tags": guess.tags, "keys": guess.keys}
            for name, guess in written.guesses.items()
        ]
        paths = {"connector": str(written.connector), "sql": str(written.script)}
        source = written.source.name
        say_json({"v": 1, "source": source, **paths, "rules": rules, "warnings": written.notes})
        return
    for note in written.notes:
        warn(note)
    say(f"Wrote {written.connector} and {written.script}.")
    for name, guess in written.guesses.items():
        keys = f"; key {', '.join(guess.keys)}" if guess.keys else ""
        say(f"  {name}: tags {', '.join(guess.tags)}{keys}")
    made = written.source
    say("Next:")
    say("  1. Edit the templates to spell the names that your cache uses.")
    say(f"  2. Have {written.script} run in the database {made.database}.")
    say(f"  3. Let Connect find the password of {made.user} at {made.password}.")
    say(f"  4. unstale apply {shlex.quote(str(written.connector))}")
    if raw:
        say(f"  5. unstale worker --raw {shlex.quote(str(written.connector))}")
