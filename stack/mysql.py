"""A MySQL or MariaDB server of a test's own, on loopback and with a binary log."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from signal import SIGKILL
from typing import Any

from sqlalchemy.exc import OperationalError

from stack import StackError
from stack.daemons import eventually
from stack.ports import HOST, unused_ports
from stack.processes import Processes
from stack.programs import MARIADB, MYSQL, environment, folder_of, last_lines, run
from unstale.databases.engine import open_engine

PROGRAMS = {"mysql": MYSQL, "mariadb": MARIADB}
PASSWORD = "teller"

_ADMINISTRATOR = f"""\
CREATE USER IF NOT EXISTS admin IDENTIFIED BY '{PASSWORD}';
GRANT ALL ON *.* TO admin WITH GRANT OPTION;
DELETE FROM mysql.db WHERE user = '';
DROP USER IF EXISTS ''@localhost;
"""


@dataclass(frozen=True)
class Server:
    kind: str
    port: int
    restart: Callable[..., None]
    """Kills the server, and starts it with its first options and these."""

    def url(self, database: str = "", user: str = "admin") -> str:
        return f"{self.kind}://{user}:{PASSWORD}@{HOST}:{self.port}/{database}"

    def execute(self, script: str, database: str = "") -> list[Any]:
        """Runs statements as the administrator, and returns the last one's rows."""
        engine = open_engine(self.url(database) + "?client_flag=65536")  # Several statements.
        try:
            with engine.connect() as connection:
                cursor: Any = connection.connection.cursor()
                cursor.execute(script)
                rows = cursor.fetchall()
                while cursor.nextset():
                    rows = cursor.fetchall()
                return list(rows)
        finally:
            engine.dispose()


@contextmanager
def running(kind: str, folder: Path, *options: str) -> Iterator[Server]:
    """`kind` is a key of PROGRAMS. The data goes in `folder`, and is not fit to use again."""
    program, (port,) = PROGRAMS[kind], unused_ports(1)
    command, env = folder_of(program) / program.command, environment(program)
    base = command.parents[1]
    common = [
        "--no-defaults",
        f"--basedir={base}",
        f"--datadir={folder / 'data'}",
        f"--tmpdir={folder}",  # A server that starts deletes the temporary tables that it finds.
        "--innodb-flush-log-at-trx-commit=0",
        *(["--user=root"] if os.geteuid() == 0 else []),
    ]
    if program is MARIADB:
        run([base / "bin/mariadb-install-db", *common, "--skip-test-db", "--force"], env=env)
        own = ["--binlog-format=ROW", "--character-set-server=utf8mb4"]
    else:
        run([command, *common, "--initialize-insecure"], env=env)
        own = ["--mysqlx=OFF"]  # It would listen on every interface.
    (folder / "first.sql").write_text(_ADMINISTRATOR)
    own += [
        f"--bind-address={HOST}",
        f"--port={port}",
        "--socket=socket",  # In the data's folder, whose own path may be too long for one.
        "--skip-name-resolve",
        f"--init-file={folder / 'first.sql'}",
        "--server-id=1",
        "--log-bin=binlog",
        "--sync-binlog=0",
    ]
    processes = Processes(folder)

    def answers() -> bool:
        if not processes.find(kind):
            said = last_lines(processes.log(kind).read_text(errors="replace"))
            raise StackError(f"{program.title} stopped as it was starting:\n{said}")
        with suppress(OperationalError):
            return bool(server.execute("SELECT 1"))
        return False

    def restart(*more: str) -> None:
        processes.stop(kind, SIGKILL)
        processes.start(kind, [command, *common, *own, *options, *more], env=env)
        eventually(answers, 120)

    server = Server(kind, port, restart)
    try:
        restart()
        yield server
    finally:
        processes.stop(kind, SIGKILL)
