"""Mistakes that show only between connectors."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from unstale.connectors.checks.finding import Finding
from unstale.connectors.checks.subject import Database, Subject
from unstale.events.raw.source import PREFIX as RAW

_CONSEQUENCES = {
    "name": "; rename or remove one of them",
    "source": ", and beats vouch for one stream only; give each connector its own",
    "topics": ", and a topic is read by one connector's rules; keep all of them in one file",
    "slot": " on this server, and a slot serves one reader; give each connector its own slot.name",
}


def check(subjects: Sequence[Subject]) -> Iterator[Finding]:
    claimants: dict[tuple[str, ...], list[tuple[Subject, str]]] = defaultdict(list)
    for subject in subjects:
        for claim, setting in _claims(subject).items():
            claimants[claim].append((subject, setting))
    for (kind, *_), rivals in claimants.items():
        # Each is told, since nothing says which of them came first.
        for place, (subject, setting) in enumerate(rivals if len(rivals) > 1 else []):
            other = rivals[0 if place else 1][0]
            yield subject.error(setting, f"{other.path} has the same {kind}{_CONSEQUENCES[kind]}")
    yield from _publications(subjects)
    yield from _binlog_readers(subjects)
    yield from _topic_case(subjects)


def _claims(subject: Subject) -> dict[tuple[str, ...], str]:
    """Compared as written: one placeholder has one value, whatever that is."""
    claims: dict[tuple[str, ...], str] = {("name", subject.name): "name"} if subject.name else {}
    for alias, settings in subject.transforms.items():
        if source := settings.get("source"):
            claims["source", source] = f"transforms.{alias}.source"
    if source := subject.config.get(f"{RAW}source"):
        claims["source", source] = f"{RAW}source"
        topics = subject.config.get(f"{RAW}topics") or subject.config.get("topic.prefix", "")
        claims["topics", topics] = f"{RAW}topics"
    if subject.database is Database.POSTGRES:
        slot = subject.config.get("slot.name") or "debezium"
        claims["slot", *_server(subject), slot] = "slot.name"
    return claims


def _server(subject: Subject) -> tuple[str, str]:
    host = subject.word("database.hostname") or subject.config.get("database.hostname", "")
    usual_port = "5432" if subject.database is Database.POSTGRES else "3306"
    return host, subject.config.get("database.port") or usual_port


def _publications(subjects: Sequence[Subject]) -> Iterator[Finding]:
    first: dict[tuple[str, ...], Subject] = {}
    for subject in subjects:
        if subject.database is not Database.POSTGRES:
            continue
        name = subject.config.get("publication.name") or "dbz_publication"
        database = subject.config.get("database.dbname", "")
        other = first.setdefault((*_server(subject), database, name), subject)
        modes = [each.word("publication.autocreate.mode") for each in (subject, other)]
        tables = {frozenset(each.items("table.include.list")) for each in (subject, other)}
        if "filtered" in modes and len(tables) == 2:
            yield subject.warning(
                "publication.name",
                f"{other.path} has the same publication, which a filtered connector cuts down to "
                "its own tables at each start; give each connector its own",
            )


def _binlog_readers(subjects: Sequence[Subject]) -> Iterator[Finding]:
    first: dict[tuple[str, ...], Subject] = {}
    for subject in subjects:
        if not subject.has_schemas and (server_id := subject.config.get("database.server.id")):
            other = first.setdefault((*_server(subject), server_id), subject)
            if other is not subject:
                yield subject.warning(
                    "database.server.id",
                    f"{other.path} has the same id on this server, which keeps one reader for "
                    "each id; give each connector its own",
                )


def _topic_case(subjects: Sequence[Subject]) -> Iterator[Finding]:
    """Db2 and Oracle keep unquoted names in upper case, and Debezium keeps that in topics."""
    upper = (each for each in subjects if each.database in (Database.DB2, Database.ORACLE))
    prefixes = {each.get("topic.prefix") for each in upper}
    for subject in subjects:
        for topic in subject.items("topics"):
            prefix, *table = topic.rsplit(".", 2)
            meant = ".".join([prefix, *map(str.upper, table)])
            if prefix in prefixes and len(table) == 2 and topic != meant:
                kept = "a topic keeps the case of the database's names"
                yield subject.warning("topics", f"{kept}; write {meant}, unless they are quoted")
