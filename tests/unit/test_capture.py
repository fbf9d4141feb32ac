"""`check` and `doctor` agree on what Debezium sends."""

import pytest

from stack import connectors
from unstale.commands.doctor.postgres import check_beat, check_publication
from unstale.commands.doctor.tables import check_tables
from unstale.connectors import Connector, capture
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


@pytest.mark.parametrize(
    ("setting", "listed", "by_catalog", "offline"),
    [
        ("column.exclude.list", "public.orders.owner", True, True),
        ("column.exclude.list", r"public\.orders\.id", True, True),
        ("column.exclude.list", r"public\.orders\.(own|buy)er", True, True),
        ("column.exclude.list", r"public\.(orders\.owner|other\.a)", True, True),
        ("column.exclude.list", r"public\..*", True, True),
        ("column.exclude.list", ".*ner", True, True),
        ("column.exclude.list", r".*\.note", False, True),
        ("column.exclude.list", r"public.other.owner, .*\.other\..*", False, False),
        ("column.exclude.list", "${env:COLUMNS}", False, False),
        ("column.include.list", "public.orders.id", True, True),
        ("column.include.list", "public.orders.id,public.orders.owner", False, True),
        ("column.include.list", r"public\.orders\..*,public.other.id", False, False),
        ("column.mask.with.3.chars", "public.orders.owner", True, True),
        ("column.truncate.to.3.chars", "public.orders.owner", True, True),
    ],
)
def test_an_update_is_hidden_if_it_can_change_only_what_is_not_compared(
    setting, listed, by_catalog, offline
):
    def hiding(skips, columns):
        connector = Connector.without_file({setting: listed, "skip.messages.without.change": skips})
        return [each.setting for each in capture.hides_updates(connector, ORDERS.name, columns)]

    assert hiding("True", ORDERS.columns) == [setting] * by_catalog
    assert hiding("True", None) == [setting] * offline
    assert hiding("false", ORDERS.columns) == []
