"""`check` and `doctor` agree on what Debezium sends."""

import pytest

from stack import connectors
from unstale.commands.doctor.postgres import check_beat, check_publication
from unstale.commands.doctor.tables import check_tables
from unstale.connectors import Connector
from unstale.connectors.checks.report import findings
from unstale.databases import BEAT_COLUMNS
from unstale.databases.catalog import (
    BeatRows,
    Catalog,
    Column,
    Name,
    Publication,
    PublishedTable,
    Table,
)
from unstale.databases.postgres import Facts

ORDERS = Table(
    Name("public", "orders"), dict.fromkeys(["id", "owner"], Column("int8")), ["id"], "f"
)
BEAT = Table(
    Name("public", "unstale_beat"), dict.fromkeys(BEAT_COLUMNS, Column("int8")), ["source_name"]
)
TABLES = {table.name: table for table in (ORDERS, BEAT)}
FACTS = Facts(
    Catalog("bank", names=list(TABLES), tables=TABLES),
    {"shop": Publication(dict.fromkeys(TABLES, PublishedTable()))},
    beats={BEAT.name: BeatRows(["bank"])},
)
SOUND = {
    "table.include.list": None,
    "transforms.unstale.rules": "r",
    "transforms.unstale.rules.r.table": "public.orders",
    "transforms.unstale.rules.r.tags": "order:{id},owner:{owner}",
}


def verdicts(changes):
    """Returns the levels of what `check` finds, and of what `doctor` finds."""
    connector = Connector.without_file(connectors.like_the_demo("shop", SOUND | changes), "shop")
    (stream,) = connector.streams
    examined = (
        *check_tables(stream, FACTS.catalog),
        *check_publication(stream, FACTS),
        *check_beat(stream, FACTS),
    )
    checked = {"error" if each.is_error else "warning" for each in findings([connector])}
    return checked, {each.status for each in examined} - {"ok"}


@pytest.mark.parametrize(
    ("changes", "levels"),
    [
        ({}, set()),
        ({"table.include.list": "public.other,${env:MORE}"}, set()),
        ({"table.include.list": "public.unstale_beat"}, {"error"}),
        ({"table.exclude.list": "public.orders,${env:MORE}"}, {"error"}),
        ({"skipped.operations": "d,${env:MORE}"}, {"error"}),
        ({"column.exclude.list": "public.orders.owner"}, {"error"}),
        ({"column.mask.with.3.chars": "public.orders.owner"}, {"error"}),
        ({"column.truncate.to.3.chars": "public.orders.id"}, {"error"}),
        ({"column.exclude.list": ".*beat_seq"}, {"warning"}),
        ({"column.exclude.list": ".*source_name"}, {"warning"}),
        ({"skipped.operations": "u", "transforms.unstale.rules.r.ops": "c,d"}, {"warning"}),
    ],
    ids=str,
)
def test_both_commands_give_one_verdict(changes, levels):
    assert verdicts(changes) == (levels, levels)


def test_only_the_catalog_shows_that_an_excluded_column_arrives_in_the_key():
    assert verdicts({"column.exclude.list": "public.orders.id"}) == ({"error"}, set())
