"""Checks that PostgreSQL will not refuse a table's updates and deletes because it is published.

It refuses them unless every publication that sends them also sends the whole replica identity.
"""

from collections.abc import Iterator, Mapping

from unstale.commands.doctor.findings import Check, Finding
from unstale.commands.doctor.tables import ruled_tables
from unstale.connectors import Stream, capture
from unstale.connectors.losses import Loss
from unstale.databases.catalog import SENDS_GENERATED, Publication, PublishedTable, Table, quote
from unstale.databases.postgres import Facts

Publications = Mapping[str, Publication]


def check_writable(stream: Stream, facts: Facts) -> list[Finding]:
    check, catalog = Check("table.writable", stream.connector.name), facts.catalog
    problems = []
    for _, table in ruled_tables(stream, catalog):
        for leaf in catalog.leaves(table):
            refuses = f"PostgreSQL refuses the updates and deletes of {leaf.name}"
            for problem, remedy in blockers(leaf, facts.publications):
                problems.append(check.error(f"{refuses}, as {problem}", remedy))
        problems += (check.warning(*each) for each in upgrade_blockers(table, facts.publications))
    return check.or_ok(problems, "no publication stops the updates of a ruled table")


def blockers(table: Table, publications: Publications) -> Iterator[Loss]:
    """Yields each reason for which PostgreSQL refuses the updates of a table that stores rows."""
    is_full, generated = table.identity == "f", _generated_identity(table)
    for name, publication, member in _sending_updates(table, publications):
        if not is_full and not table.identity_columns:
            yield Loss(f"{name} publishes it without a replica identity", table.identity_remedy)
        elif member.columns is not None:
            # Under FULL, PostgreSQL refuses even a list of all the columns.
            if is_full or not set(table.identity_columns) <= set(member.columns):
                problem = f"the column list in {name} does not cover its replica identity"
                yield Loss(f"{problem}{' FULL' * is_full}", f"publish it in {name} without a list")
        elif virtual := [each for each in generated if table.columns[each].is_virtual]:
            problem = f"its replica identity FULL takes in the virtual column {', '.join(virtual)}"
            yield Loss(problem, "replace that with a stored generated column")
        elif generated and publication.sends_generated is False:
            yield Loss(
                f"{name} omits the generated column {', '.join(generated)} of its identity",
                f"ALTER PUBLICATION {quote(name)} SET ({SENDS_GENERATED})",
            )


def upgrade_blockers(table: Table, publications: Publications) -> Iterator[Loss]:
    """Yields what will stop a table's updates after an upgrade to PostgreSQL 18."""
    is_older = any(each.sends_generated is None for each in publications.values())
    if is_older and (generated := _generated_identity(table)):
        yield Loss(
            f"PostgreSQL 18 will refuse the updates of {table.name}, whose replica identity takes "
            f"in the generated column {', '.join(generated)}",
            f"when you upgrade, set {SENDS_GENERATED} on each of its publications",
        )


def _generated_identity(table: Table) -> list[str]:
    identity = table.columns if table.identity == "f" else table.identity_columns
    return [name for name in identity if table.columns[name].is_generated]


def _sending_updates(
    table: Table, publications: Publications
) -> Iterator[tuple[str, Publication, PublishedTable]]:
    for name, publication in sorted(publications.items()):
        sent_as = capture.published_as(publication, table)
        if sent_as and {"update", "delete"} & set(publication.operations):
            yield name, publication, publication.members[sent_as]
