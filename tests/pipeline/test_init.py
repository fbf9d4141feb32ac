import json
import secrets
from types import SimpleNamespace

import psycopg
import pytest

from stack import caches, connectors
from stack.compose import ComposeStack
from stack.ports import HOST, unused_ports

ODD = "Order Lines (v2)+ 100% $$ it's"
TABLES = f"""
CREATE TABLE customers (id bigint PRIMARY KEY, name text);
CREATE TABLE orders (id int, region text, customer_id bigint REFERENCES customers,
                     PRIMARY KEY (id, region)) PARTITION BY LIST (region);
CREATE TABLE orders_eu PARTITION OF orders FOR VALUES IN ('eu');
CREATE SCHEMA "Sales";
CREATE TABLE "Sales"."{ODD}" ("Line No" int PRIMARY KEY, "Region" text, "Order" int,
                              FOREIGN KEY ("Region", "Order") REFERENCES orders (region, id));
CREATE TABLE notes (body text);
CREATE TABLE tag (id int PRIMARY KEY);
CREATE TABLE readings (level float8 PRIMARY KEY);
CREATE TABLE "a.b" (id int PRIMARY KEY);
CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY);
INSERT INTO customers VALUES (1, 'Bakery'), (2, 'Garage');
INSERT INTO orders VALUES (7, 'eu', 1);
"""


@pytest.fixture
def shop(stack, database):
    """A database that unstale has never met, and a role there without any privilege."""
    name = f"shop{secrets.token_hex(4)}"
    database.execute(f"CREATE DATABASE {name}")
    database.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'teller'")
    owners = f"postgresql://bank:teller@{HOST}:{stack.ports.postgres}/{name}"
    with psycopg.connect(owners, autocommit=True) as owner:
        owner.execute(TABLES)
        yield SimpleNamespace(name=name, owner=owner, url=owners.replace("bank:", f"{name}:"))
    database.execute(f"DROP DATABASE {name} WITH (FORCE)")
    database.execute(f"DROP ROLE {name}")


def test_init_its_sql_and_apply_reach_tagged_keys_and_no_others(
    shop, stack, connect, server, topic, start_worker, unstale, tmp_path
):
    tables = ("customers", "orders", f"Sales.{ODD}", "notes")
    options = ("--source", "bank", "--topic", topic.name, "--out", "new")
    done = unstale("init", *tables, *options, UNSTALE_DATABASE_URL=shop.url)
    assert done.returncode == 0, done.stderr
    assert shop.owner.execute("SELECT to_regclass('unstale_beat')").fetchone() == (None,)
    checked = unstale("check", "new")
    assert checked.returncode == 0, checked.stdout + checked.stderr
    for _ in range(2):
        shop.owner.execute((tmp_path / "new/bank.sql").read_text())

    if isinstance(stack, ComposeStack):  # Connect's container knows the database by another name.
        file = tmp_path / "new/bank.json"
        text = file.read_text().replace(f'"{HOST}"', '"${env:BANK_HOST}"')
        file.write_text(text.replace(f'"{stack.ports.postgres}"', '"${env:BANK_PORT}"'))
    start_worker()
    try:
        applied = unstale("apply", "new")
        assert applied.returncode == 0, applied.stderr
        connectors.await_streaming(stack.ports.settings, "unstale_bank")
        caches.await_applied(server, topic)
        server.set("orders:7:eu", "the only copy")
        for name in ("orders:7:eu", "orders:8:eu", f"Sales.{ODD}:1"):
            caches.put(server, f"of {name}", tags=[name])
        caches.put(server, "old-customer", tags=["customers:1"])
        caches.put(server, "all-notes", tags=["notes:all"])
        shop.owner.execute("UPDATE orders SET customer_id = 2")
        shop.owner.execute(f"""INSERT INTO "Sales"."{ODD}" VALUES (1, 'eu', 7)""")
        shop.owner.execute("INSERT INTO notes VALUES ('x'); DELETE FROM notes")
        caches.await_gone(
            server, "of orders:7:eu", "old-customer", f"of Sales.{ODD}:1", "all-notes"
        )
        assert server.exists("of orders:8:eu", "orders:7:eu") == 2

        examined = unstale("doctor", UNSTALE_DATABASE_URL=shop.url)
        assert examined.returncode == 0, examined.stdout
        assert "is captured, and has a row for bank" in examined.stdout
    finally:
        connect.delete("/connectors/bank")
        connectors.drop_slot(stack.ports.settings, "unstale_bank")


def test_templates_come_from_keys_and_no_file_is_overwritten(shop, unstale, tmp_path):
    tables = ("ORDERS", f'"Sales"."{ODD}"', "notes", "readings", "tag")
    done = unstale("init", *tables, "--json", "--database-url", shop.url)
    report = json.loads(done.stdout)
    assert [rule["tags"] for rule in report["rules"]] == [
        ["orders:{id}:{region|any}", "customers:{customer_id}"],
        [f"Sales.{ODD}:{{Line No}}", "orders:{Order}:{Region|any}"],
        ["notes:all"],
        ["readings:all"],
        ["public.tag:{id}"],
    ]
    assert "no primary key" in report["warnings"][0]
    connector, script = tmp_path / report["connector"], tmp_path / report["sql"]
    assert f"${{env:{shop.name.upper()}_PASSWORD}}" in connector.read_text()
    assert "teller" not in connector.read_text() + script.read_text() + done.stdout

    connector.unlink()
    script.write_text("edited")
    again = unstale("init", "orders", "--database-url", shop.url)
    assert (again.returncode, script.read_text(), connector.exists()) == (1, "edited", False)


def test_every_table_that_cannot_be_captured_is_named(shop, unstale, tmp_path):
    tables = ("custmers", "a.b", "scratch", "orders", "orders_eu")
    done = unstale("init", *tables, "--database-url", shop.url)
    assert done.returncode == 2
    for problem in ("nearest is public.customers", "a.b: a connector", "unlogged", "a partition"):
        assert problem in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("url", "options", "status", "problem"),
    [
        ("mssql://app:hunter2@{}/shop", (), 2, "write the file by hand"),
        ("db2://app:hunter2@{}/shop", (), 2, "does not read Db2's catalog"),
        ("oracle://app:hunter2@{}/shop", (), 2, "examples/connectors/oracle"),
        ("mariadb://app:hunter2@{}/shop", (), 1, "Database at {}/shop"),
        ("mysql://app:x@hunter2@{}/shop", (), 2, "percent-encode"),
        ("postgresql://app:hunter2@{}/shop", (), 1, "Database at {}/shop"),
        ("postgresql://app:hunter2@{}/shop", ("--password-ref", "hunter2"), 2, "placeholder"),
        ("postgresql://app:hunter2@{}/shop", ("--source", "../up"), 2, "--source"),
    ],
)
def test_bad_input_is_one_line_without_the_password(unstale, url, options, status, problem):
    address = f"{HOST}:{unused_ports(1)[0]}"
    done = unstale("init", "orders", "--database-url", url.format(address), *options)
    (line,) = done.stderr.splitlines()
    assert done.returncode == status
    assert problem.format(address) in line
    assert "hunter2" not in line
