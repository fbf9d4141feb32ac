"""What `init` and `doctor` say of a table's columns, held against PostgreSQL 18 and Debezium."""

import json
import secrets
import shutil
import signal
from contextlib import suppress
from types import SimpleNamespace

import psycopg
import pytest

from stack import connectors, services
from stack.daemons import eventually
from stack.ports import HOST, unused_ports
from stack.processes import Processes
from stack.programs import POSTGRES_18
from stack.topics import Topic
from tests.databases.test_mysql_catalog import problems
from tests.databases.test_mysql_pipeline import connect, settings, stack  # noqa: F401
from unstale.databases.engine import read_only
from unstale.databases.postgres import read_catalog

TABLES = """
CREATE TABLE customers (id int PRIMARY KEY);
CREATE TABLE orders (id int PRIMARY KEY, customer_id int REFERENCES customers {more});
INSERT INTO customers VALUES (1), (2); INSERT INTO orders VALUES (7, 1)"""
STORED = ", twice int GENERATED ALWAYS AS (id * 2) STORED"
VIRTUAL = ", twice int GENERATED ALWAYS AS (id * 2) VIRTUAL"
MOVE = "UPDATE orders SET customer_id = 3 - customer_id"
BOTH_TAGS = ["orders:{id}", "customers:{customer_id}"]
TYPES = """
CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION ltree; CREATE EXTENSION isn;
CREATE TYPE mood AS ENUM ('calm'); CREATE TYPE pair AS (a int, b int);
CREATE TYPE span AS RANGE (subtype = text);
CREATE DOMAIN code AS int; CREATE DOMAIN subcode AS code; CREATE DOMAIN place AS pg_lsn"""
KINDS = """
bool int2 int4 int8 oid numeric money uuid bytea text varchar bpchar char name json jsonb xml
tsvector date time timetz timestamp timestamptz inet cidr macaddr macaddr8 int4range int8range
numrange daterange tsrange tstzrange citext hstore ltree isbn mood code subcode
pair span place pg_lsn xid8 tsquery jsonpath regclass int4multirange ean13"""


@pytest.fixture(scope="module")
def server_url(beyond_redis, tmp_path_factory):
    folder, (port,) = tmp_path_factory.mktemp("postgres"), unused_ports(1)
    command, options = services.postgres(folder, port, POSTGRES_18)
    processes, url = Processes(folder), f"postgresql://bank:teller@{HOST}:{port}"

    def answers():
        with suppress(psycopg.OperationalError), psycopg.connect(f"{url}/postgres"):
            return True

    try:
        processes.start("postgres", command, **options)
        eventually(answers)
        yield url
    finally:
        processes.stop("postgres", signal.SIGQUIT)
        shutil.rmtree(options["cwd"])


@pytest.fixture
def shop(server_url, unstale, tmp_path):
    """An empty database. `init` runs the command and its SQL, and returns the report."""
    name = f"shop{secrets.token_hex(4)}"
    url = f"{server_url}/{name}"
    with psycopg.connect(f"{server_url}/postgres", autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")

    def init(*arguments):
        done = unstale("init", *arguments, "--json", "--database-url", url)
        assert done.returncode == 0, done.stderr
        report = json.loads(done.stdout)
        database.execute((tmp_path / report["sql"]).read_text())
        return report | json.loads((tmp_path / report["connector"]).read_text())

    def is_writable():
        with suppress(psycopg.errors.InvalidColumnReference):
            return bool(database.execute(MOVE))
        return False

    with psycopg.connect(url, autocommit=True) as database:
        yield SimpleNamespace(
            name=name, url=url, execute=database.execute, init=init, is_writable=is_writable
        )


@pytest.mark.parametrize(
    ("more", "theirs", "tags"),
    [
        (STORED, None, BOTH_TAGS),
        (VIRTUAL, None, BOTH_TAGS[:1]),
        (STORED, "ALL TABLES", BOTH_TAGS[:1]),
        (STORED, "ALL TABLES WITH (publish = 'insert')", BOTH_TAGS),
        ("", "TABLE orders (id, customer_id)", BOTH_TAGS[:1]),
    ],
    ids=["stored", "virtual", "published-elsewhere", "only-inserts-elsewhere", "column-list"],
)
def test_the_application_can_still_update_a_table_after_inits_sql(shop, more, theirs, tags):
    shop.execute(TABLES.format(more=more))
    if theirs:
        shop.execute(f"CREATE PUBLICATION theirs FOR {theirs}")
    report = shop.init("orders")
    assert shop.is_writable()
    assert report["rules"][0]["tags"] == tags
    assert ("keeps its identity" in str(report["warnings"])) == (tags != BOTH_TAGS)
    errors = {key for key in problems(report["config"], shop.url) if key.startswith("error")}
    assert errors == {"error slot.state"}


def test_init_refuses_a_table_that_no_identity_would_leave_writable(shop, unstale, tmp_path):
    shop.execute(f"CREATE TABLE notes (id int {VIRTUAL})")
    done = unstale("init", "notes", "--database-url", shop.url)
    assert (done.returncode, "virtual column twice" in done.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


def test_doctor_says_exactly_when_postgres_refuses_updates(shop):
    shop.execute(TABLES.format(more=""))
    config = shop.init("orders")["config"]
    for migration, said in [
        (f"ALTER TABLE orders ADD {STORED[1:]}", ""),
        ("CREATE PUBLICATION theirs FOR TABLE orders", '"theirs" SET (publish_generated_columns'),
        ("ALTER PUBLICATION theirs SET (publish_generated_columns = stored)", ""),
        ("ALTER PUBLICATION theirs SET TABLE orders (id, customer_id, twice)", "column list"),
        ("DROP PUBLICATION theirs; ALTER TABLE orders DROP twice", ""),
        (f"ALTER TABLE orders ADD {VIRTUAL[1:]}", "virtual column twice"),
        ("ALTER TABLE orders REPLICA IDENTITY DEFAULT", ""),
    ]:
        shop.execute(migration)
        found = problems(config, shop.url)
        assert ("error table.writable" not in found) == shop.is_writable() == (not said), migration
        assert said in found.get("error table.writable", "")
    assert "replace the virtual twice with a stored column" in found["error table.identity"]


def test_a_rule_may_name_a_generated_column_only_while_it_is_published(shop):
    shop.execute(TABLES.format(more=STORED))
    config = shop.init("orders")["config"] | {"transforms.unstale.rules.orders.tags": "t:{twice}"}
    assert "error rule.column" not in problems(config, shop.url)
    shop.execute(f"ALTER PUBLICATION unstale_{shop.name} SET (publish_generated_columns = none)")
    assert "twice is generated" in problems(config, shop.url)["error rule.column"]


def test_a_key_that_debezium_does_not_convert_or_that_ignores_case_is_reported(shop):
    shop.execute("""
        CREATE EXTENSION citext; CREATE DOMAIN address AS citext;
        CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE marks (at pg_lsn PRIMARY KEY);
        CREATE TABLE users (mail address, nick text COLLATE loose, plain text,
                            PRIMARY KEY (mail, nick, plain))""")
    report, rules = shop.init("marks", "users"), "transforms.unstale.rules"
    unconverted = "has the type pg_lsn, which Debezium does not convert"
    assert (report["rules"][0]["tags"], unconverted in report["warnings"][0]) == (
        ["marks:all"],
        True,
    )
    found = problems(report["config"] | {f"{rules}.marks.tags": "mark:{at}"}, shop.url)
    assert unconverted in found["error rule.column"]
    said = found["warning rule.column"]
    assert [f"{{{each}|lower}}" in said for each in ("mail", "nick", "plain")] == [
        True,
        True,
        False,
    ]
    folded = {f"{rules}.users.tags": "user:{mail|any|lower}:{nick|UPPER}"}
    assert "warning rule.column" not in problems(report["config"] | folded, shop.url)


def test_debezium_streams_a_published_generated_column_and_the_types_that_we_expect(
    shop,
    connect,  # noqa: F811
    topic,
):
    shop.execute(f"{TABLES.format(more=STORED)}; {TYPES}")
    columns = ", ".join(f'"is {kind}" "{kind}"' for kind in KINDS.split())
    shop.execute(f"CREATE TABLE kinds (id int PRIMARY KEY, {columns})")
    options = ("--raw", "--source", topic.name, "--password-ref", "${env:BANK_PASSWORD}")
    config = shop.init("orders", "kinds", *options)["config"]
    connect.put(f"/connectors/{topic.name}/config", json=config).raise_for_status()
    connectors.await_streaming({"UNSTALE_DATABASE_URL": shop.url}, config["slot.name"])
    shop.execute(f"{MOVE}; INSERT INTO kinds VALUES (1)")

    def change(table):
        own = Topic(topic.servers, f"{topic.name}.public.{table}")
        with own.admin() as admin:
            eventually(lambda: own.name in admin.list_topics())
        return json.loads(eventually(lambda: list(own.records()))[0].value)

    assert change("orders")["before"] == {"id": 7, "customer_id": 1, "twice": 14}
    with read_only(shop.url) as connection:
        (kinds,) = read_catalog(connection, lambda name: name.table == "kinds").tables.values()
    expected = {name for name, column in kinds.columns.items() if not column.obstacle}
    assert set(change("kinds")["after"]) == expected
