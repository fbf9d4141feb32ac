import secrets
from types import SimpleNamespace

import pytest

from stack import mysql

ODD = "Order Lines: 100% `it's` (v2)"
TABLES = """
CREATE TABLE customers (id bigint unsigned PRIMARY KEY, name text);
CREATE TABLE orders (id int, region char(4), customer_id bigint unsigned, note json,
                     PRIMARY KEY (id, region), FOREIGN KEY (customer_id) REFERENCES customers (id));
CREATE TABLE `{odd}` (`Line No` int PRIMARY KEY, region char(4), `order` int,
                      FOREIGN KEY (`order`, region) REFERENCES orders (id, region));
CREATE TABLE rates (day date, at datetime(3), level decimal(6, 2), token binary(2), flag bit(1),
                    PRIMARY KEY (day, at, level, token, flag)) PARTITION BY KEY (day) PARTITIONS 2;
CREATE TABLE readings (level double PRIMARY KEY, place point);
CREATE TABLE notes (body text);
INSERT INTO customers VALUES (1, 'Bakery'), (18446744073709551615, 'Garage');
INSERT INTO orders VALUES (7, 'eu', 1, '{{}}');
""".format(odd=ODD.replace("`", "``"))


@pytest.fixture(scope="module", params=mysql.PROGRAMS)
def engine(beyond_redis, request, tmp_path_factory):
    with mysql.running(request.param, tmp_path_factory.mktemp(request.param)) as server:
        yield server


@pytest.fixture
def shop(engine):
    """A database that unstale has never met. One user may read it, and `cdc` may do nothing."""
    name = f"shop_{secrets.token_hex(4)}"
    engine.execute(f"""
        CREATE DATABASE {name};
        CREATE USER {name} IDENTIFIED BY '{mysql.PASSWORD}', cdc IDENTIFIED BY '{mysql.PASSWORD}';
        GRANT SELECT ON {name}.* TO {name}""")
    engine.execute(TABLES, name)
    yield SimpleNamespace(
        name=name,
        odd=ODD,
        url=engine.url(name, user=name),
        admin_url=engine.url(name),
        execute=lambda script: engine.execute(script, name),
    )
    engine.execute(f"DROP DATABASE {name}; DROP USER IF EXISTS {name}, cdc")
