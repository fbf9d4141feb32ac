"""Db2 and Oracle, which no test has a server for. Their SQLAlchemy dialects are real, and the
driver's connection is SQLite with an upper-case catalog like theirs."""

import sqlite3
import sys
from types import SimpleNamespace

import oracledb
import pytest

from stack import ROOT
from stack.ports import HOST, unused_ports
from unstale.beat.table import BeatTable, Target
from unstale.commands.doctor import check_databases
from unstale.commands.doctor.connect import streams_of
from unstale.connectors import files
from unstale.databases import title
from unstale.databases.engine import open_engine
from unstale.errors import InputError, UnavailableError

EXAMPLES = ROOT / "examples/connectors"
NOW_MS = 1_798_219_635_347
CATALOGS = """
ATTACH ':memory:' AS BANK; ATTACH ':memory:' AS SYSCAT; ATTACH ':memory:' AS SYSIBM;
CREATE TABLE BANK.UNSTALE_BEAT (SOURCE_NAME PRIMARY KEY, BEAT_SEQ, BEAT_MS);
CREATE TABLE SYSCAT.SCHEMATA AS SELECT 'BANK    ' AS SCHEMANAME UNION SELECT 'APP     ';
CREATE TABLE SYSCAT.TABLES AS SELECT 'BANK' AS TABSCHEMA, 'UNSTALE_BEAT' AS TABNAME, 'T' AS TYPE;
CREATE TABLE SYSIBM.SYSTABLES AS SELECT 'BANK' AS CREATOR, 'UNSTALE_BEAT' AS NAME, 'T' AS TYPE;
CREATE TABLE ALL_USERS AS SELECT 'BANK' AS USERNAME UNION SELECT 'APP';
CREATE TABLE ALL_TABLES AS SELECT 'BANK' AS OWNER, 'UNSTALE_BEAT' AS TABLE_NAME,
    'USERS' AS TABLESPACE_NAME, NULL AS IOT_NAME, NULL AS DURATION;
CREATE TABLE ALL_MVIEWS (OWNER, MVIEW_NAME);
CREATE TABLE DUAL AS SELECT 'X' AS DUMMY;
"""


class Cursor(sqlite3.Cursor):
    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def setinputsizes(self, *sizes, **named):
        pass

    def execute(self, statement, parameters=()):
        self.connection.statements.append(statement)
        statement = statement.replace("SELECT 1.1 ", "SELECT '1.1' ")  # It asks for text.
        statement = statement.replace(" MINUS ", " EXCEPT ")
        if "v$" in statement.lower() or "DBMS_TRANSACTION" in statement.upper():
            raise oracledb.DatabaseError("ORA-00942: table or view does not exist")
        return super().execute(statement, parameters)


class Connection(sqlite3.Connection):
    """With what the two dialects ask of their drivers beyond the DB-API."""

    version, max_identifier_length, autocommit = "19.3.0.0.0", 128, False
    dbms_name, dbms_ver = "DB2/LINUXX8664", "12.01.0000"

    def cursor(self):
        return super().cursor(Cursor)

    def set_autocommit(self, is_on):
        self.autocommit = is_on

    def server_info(self):
        return self.dbms_name, self.dbms_ver

    def get_current_schema(self):
        return "APP"

    def get_option(self, _isolation):
        return 2


@pytest.fixture
def database(monkeypatch):
    connection = sqlite3.connect(":memory:", factory=Connection, isolation_level=None)
    connection.statements = []
    connection.executescript(CATALOGS)
    connection.create_function("sys_context", 2, lambda *_: "APP")
    connection.create_function("nvl", 2, lambda value, other: other if value is None else value)

    def connect(*arguments, **options):
        connection.opened_with = str(arguments) + str(options)
        return connection

    errors = {name: getattr(sqlite3, name) for name in dir(sqlite3) if name.endswith("Error")}
    driver = SimpleNamespace(connect=connect, paramstyle="qmark", **errors)
    monkeypatch.setitem(sys.modules, "ibm_db_dbi", driver)
    monkeypatch.setattr(oracledb, "connect", connect)
    yield connection
    connection.close()


@pytest.mark.filterwarnings("ignore:.*DISTINCT ON")  # Inside the dialect for z/OS.
@pytest.mark.parametrize("table", ["BANK.UNSTALE_BEAT", "bank.unstale_beat", "unstale_beat"])
@pytest.mark.parametrize(
    ("scheme", "product", "parameters", "opened_with"),
    [
        ("db2", "DB2/LINUXX8664", ("?", "?"), ["DATABASE=BANKDB;", "ReceiveTimeout=10;"]),
        ("db2", "DSN13015", ("?", "?"), ["DATABASE=BANKDB;", "ReceiveTimeout=10;"]),
        ("oracle", "", (":beat_ms", ":source_name_1"), ["SERVICE_NAME=BANKDB", "timeout': 5"]),
    ],
    ids=["luw", "zos", "oracle"],
)
def test_a_beat_is_one_statement_that_commits_itself_and_quotes_no_name(
    database, table, scheme, product, parameters, opened_with
):
    database.dbms_name = product
    beats = BeatTable(Target(f"{scheme}://app:teller@{HOST}:1/BANKDB", table, "bank"))
    beats.beat(0, "bank")  # It adds the row.
    beats.beat(NOW_MS - 250, "bank")
    database.statements.clear()
    beats.beat(NOW_MS, "bank")

    # Both fold bare names to upper case. In quotes, these would be other names.
    assert database.statements == [
        "UPDATE bank.unstale_beat SET beat_seq=(coalesce(bank.unstale_beat.beat_seq, 0) + 1), "
        "beat_ms={} WHERE bank.unstale_beat.source_name = {}".format(*parameters)
    ]
    assert database.execute("SELECT * FROM UNSTALE_BEAT").fetchall() == [("bank", 2, NOW_MS)]
    assert (beats.last_beats(), beats.retained_wal()) == ({"bank": NOW_MS}, {})
    assert database.autocommit
    assert all(text in database.opened_with for text in opened_with)
    beats.close()


def test_an_oracle_that_does_not_answer_is_one_line_without_the_password():
    address = f"{HOST}:{unused_ports(1)[0]}/BANKPDB"
    beats = BeatTable(Target(f"oracle://app:hunter2@{address}", "unstale_beat", "bank"))
    with pytest.raises(UnavailableError, match=f"^Database at {address}: [^\n]+$") as raised:
        beats.beat(NOW_MS, "bank")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("scheme", "module", "extra"),
    [
        ("db2", "ibm_db_dbi", "db2"),
        ("oracle", "oracledb", "oracle"),
        ("mariadb", "pymysql", "mysql"),
    ],
)
def test_a_missing_driver_names_its_extra(monkeypatch, scheme, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install 'unstale\[{extra}]'"):
        open_engine(f"{scheme}://app@{HOST}/bank")


def test_the_examples_pass_check_without_a_warning(unstale):
    done = unstale("check", EXAMPLES)
    assert (done.returncode, done.stdout) == (0, "3 connectors, 0 examples, 0 errors, 0 warnings\n")


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.json")), ids=lambda path: path.stem)
def test_an_examples_sql_covers_it_and_doctor_says_what_it_leaves_out(path):
    (stream,), _ = streams_of(files.load([path]).connectors.values())
    script = path.with_suffix(".sql").read_text()
    assert f"INSERT INTO {stream.beat_table} VALUES ('{stream.source}', 0, 0)" in script
    for table in (stream.beat_table, *(rule.table for rule in stream.rules.values())):
        schema, name = table.split(".")
        assert f"ALTER TABLE {table} " in script or f"ADDTABLE('{schema}', '{name}')" in script

    (finding,) = check_databases([stream], f"{stream.connector.engine}://app@{HOST}:1/bank", {}, {})
    assert (finding.check, finding.status) == ("database.checked", "skipped")
    assert f"does not connect to {title(stream.connector.engine)}" in finding.message
