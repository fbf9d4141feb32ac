from dataclasses import replace
from pathlib import Path

import pytest

from stack import connectors
from unstale.commands.doctor.connect import check_plugins, streams_of
from unstale.commands.doctor.findings import ClockOffset, check_clocks
from unstale.commands.doctor.mysql import check_binlog, check_cascades, check_reader
from unstale.commands.doctor.postgres import (
    check_beat,
    check_publication,
    check_slot,
    check_standby,
    check_wal_level,
)
from unstale.commands.doctor.redis import Server, check_redis
from unstale.commands.doctor.tables import check_tables
from unstale.commands.doctor.writable import check_writable
from unstale.connectors import Connector
from unstale.databases import mysql
from unstale.databases.catalog import (
    BinlogFilters,
    Cascade,
    Catalog,
    Column,
    Name,
    Publication,
    PublishedTable,
    Table,
)
from unstale.databases.postgres import Facts, Slot, Standbys

COLUMNS = {"id": Column("int8"), "owner": Column("int8"), "weight": Column("float8")}
ORDERS = Table(Name("public", "orders"), COLUMNS, ["id"], "d", ["id"])


def connector(image="auto", **rule):
    rule = {"table": "public.orders", "tags": "order:{id}"} | rule
    settings = {"rules": "r", "before.image": image} | {f"rules.r.{k}": v for k, v in rule.items()}
    changes = {f"transforms.unstale.{key}": text for key, text in settings.items()}
    config = connectors.like_the_demo("shop", changes | {"table.include.list": r"PUBLIC\.ord.*"})
    return Connector(Path(), "shop", config, None)


def stream(**settings):
    (only,), _ = streams_of([connector(**settings)])
    return only


def catalog(*tables):
    by_name = {table.name: table for table in tables}
    return Catalog("bank", names=list(by_name), tables=by_name)


def problems(findings):
    return [f"{each.status} {each.check}" for each in findings if each.status != "ok"]


@pytest.mark.parametrize(
    ("table", "rule", "expected"),
    [
        ({}, {}, []),
        ({}, {"tags": "{@schema}:{ID}", "table": "*.ORDERS"}, []),
        ({}, {"image": "full"}, ["warning table.identity"]),
        ({}, {"columns": "owner"}, ["warning table.identity"]),
        ({}, {"tags": "o:{owner}"}, ["error table.identity"]),
        ({}, {"tags": "o:{owner}", "ops": "c"}, []),
        ({}, {"tags": "o:{owner}", "immutable": "owner"}, ["warning table.identity"]),
        ({}, {"tags": "o:{owner}", "ops": "d", "image": "full"}, ["error table.identity"]),
        ({"identity": "i"}, {}, []),
        ({"identity": "i", "identity_columns": ["owner"]}, {}, ["error table.identity"]),
        ({"identity": "n", "identity_columns": []}, {}, ["error table.identity"]),
        ({"identity": "f"}, {"tags": "o:{owner}", "image": "full"}, []),
        ({"identity": "f"}, {"tags": "w:{weight}"}, ["error rule.column"]),
        ({"identity": "f"}, {"columns": "gone"}, ["warning rule.column"]),
    ],
)
def test_an_error_is_what_widens_every_update_or_misses_a_name(table, rule, expected):
    assert problems(check_tables(stream(**rule), catalog(replace(ORDERS, **table)))) == expected


@pytest.mark.parametrize(
    ("ruled", "published", "expected"),
    [
        ("orders", ["orders"], []),
        ("orders", [], ["error publication.tables"]),
        ("orders", ["orders_1", "orders_2"], ["error publication.partitions"]),
        ("orders", ["orders_1"], ["error publication.partitions"] * 2),
        ("orders_1", ["orders_1"], []),
        ("orders_1", ["orders"], ["error publication.partitions"]),
    ],
)
def test_partitions_must_be_published_under_the_ruled_name(ruled, published, expected):
    leaves = [
        replace(ORDERS, name=Name("public", f"orders_{n}"), ancestors=[ORDERS.name]) for n in (1, 2)
    ]
    publication = Publication({Name("public", name): PublishedTable() for name in published})
    tables = catalog(replace(ORDERS, is_partitioned=True), *leaves)
    database = Facts(tables, {"shop": publication})
    assert problems(check_publication(stream(table=ruled), database)) == expected


@pytest.mark.parametrize(
    ("slots", "expected"),
    [
        ({"shop": Slot("bank")}, []),
        ({}, ["error slot.state"]),
        ({"shop": Slot("other")}, ["error slot.state"]),
        ({"shop": Slot("bank", is_active=False)}, ["error slot.state"]),
        ({"shop": Slot("bank", is_invalidated=True)}, ["error slot.state"]),
        ({"shop": Slot("bank", retained_bytes=2**31)}, ["warning slot.wal"]),
    ],
)
def test_a_slot_must_be_read(slots, expected):
    assert problems(check_slot(connector(), Facts(catalog(), slots=slots))) == expected


@pytest.mark.parametrize(
    ("standbys", "is_asked", "slot", "expected"),
    [
        (None, False, Slot("bank"), []),
        ({"awaited": None}, False, Slot("bank"), ["warning"]),
        ({}, True, None, []),
        ({}, False, None, ["error"]),
        ({}, True, Slot("bank"), ["error"]),
        ({}, False, Slot("bank", is_failover=True), ["warning"]),
        ({"awaited": []}, True, None, ["error"]),
        ({"in_use": ["east", "west"]}, True, None, ["error"]),
        ({"physical": []}, True, None, ["error"]),
        ({"slotless": ["walreceiver"]}, True, None, ["error"]),
        ({"waits_for_replay": True}, True, None, ["warning"]),
    ],
)
def test_events_must_wait_for_the_standbys_that_commits_wait_for(
    standbys, is_asked, slot, expected
):
    if standbys is not None:
        standbys = replace(Standbys(["east"], ["east", "west"]), **standbys)
    asking = replace(connector(), config=connector().config | {"slot.failover": str(is_asked)})
    database = Facts(catalog(), slots={"shop": slot} if slot else {}, standbys=standbys)
    assert problems(check_standby(asking, database)) == [f"{e} slot.standby" for e in expected]


SEMI_SYNC = {"rpl_semi_sync_source_enabled": "ON", "rpl_semi_sync_source_wait_point": "AFTER_SYNC"}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"log_bin": "OFF"}, ["error binlog.enabled"]),
        (
            {"binlog_expire_logs_seconds": "0", "expire_logs_days": "0.5"},
            ["warning binlog.retention"],
        ),
        ({"binlog_expire_logs_seconds": "60", "binlog_expire_logs_auto_purge": "OFF"}, []),
        (SEMI_SYNC, ["warning binlog.semi_sync"]),
        (SEMI_SYNC | {"rpl_semi_sync_source_wait_point": "AFTER_COMMIT"}, []),
        ({"innodb_native_foreign_keys": "ON"}, ["error table.cascade"]),
    ],
)
def test_a_mysql_server_must_log_every_change_and_keep_it(variables, expected):
    variables = {"log_bin": "ON", "innodb_native_foreign_keys": "OFF"} | variables
    child = replace(ORDERS, cascades=[Cascade("key", ORDERS.name, "ON DELETE SET NULL")])
    findings = [*check_binlog("db", variables), *check_cascades("shop", variables, [child])]
    assert problems(findings) == expected


@pytest.mark.parametrize(
    ("only", "never", "is_logged"),
    [
        ([], [], True),
        (["other"], [], False),
        ([], ["public"], False),
        (["public"], ["public"], True),
    ],
)
def test_a_ruled_tables_database_must_be_logged(only, never, is_logged):
    server = mysql.Facts(catalog(ORDERS), {}, BinlogFilters(only, never))
    assert ("error binlog.filters" not in problems(check_reader(stream(), server))) == is_logged


@pytest.mark.parametrize(
    ("table", "sends_generated", "expected"),
    [
        ({"identity": "f"}, None, ["warning table.writable"]),
        ({"identity": "f"}, False, ["error table.writable"]),
        ({"identity_columns": ["twice"]}, False, ["error table.writable"]),
        ({"identity_columns": []}, True, ["error table.writable"]),
        ({}, None, []),
    ],
)
def test_a_generated_column_in_the_identity_is_a_warning_before_postgres_18(
    table, sends_generated, expected
):
    columns = COLUMNS | {"twice": Column("int8", is_generated=True)}
    publication = Publication({ORDERS.name: PublishedTable()}, sends_generated=sends_generated)
    database = Facts(catalog(replace(ORDERS, columns=columns, **table)), {"other": publication})
    assert problems(check_writable(stream(), database)) == expected


def test_no_beat_table_is_a_warning_and_no_logical_log_an_error():
    database = Facts(Catalog("bank", wal_level="replica"))
    findings = [*check_beat(stream(), database), check_wal_level("db", database.catalog)]
    assert problems(findings) == ["warning beat.table", "error database.wal_level"]


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("3.7.0.Final", ["error plugin.debezium"]),
        ("3.10.0.Final", []),
        ("undefined", ["skipped plugin.debezium"]),
    ],
)
def test_plugins_must_be_present_and_recent(version, expected):
    plugins = [{"class": connector().get("connector.class"), "version": version}]
    assert problems(check_plugins(plugins, [connector()])) == ["error plugin.transform", *expected]


def test_rules_that_cannot_be_read_are_reported():
    streams, findings = streams_of([connector(tags="${env:TAGS}"), connector(tags="{")])
    assert not streams
    assert problems(findings) == ["skipped connector.rules", "error connector.rules"]


def test_eviction_without_tag_sets_is_a_warning():
    info = {"redis_version": "6.2.1", "maxmemory": 1, "maxmemory_policy": "allkeys-lru"}
    findings = check_redis(Server("redis", info))
    assert problems(findings) == ["error redis.version", "warning redis.eviction"]


def test_a_slow_round_trip_is_not_skew():
    assert problems(check_clocks({"Redis": ClockOffset(-2, 3)})) == []
    (finding,) = check_clocks({"Redis": ClockOffset(-2, 0.01)})
    assert "Redis is 2.0 s behind this host" in finding.message
