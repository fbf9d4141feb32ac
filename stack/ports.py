"""Where the services listen, always on loopback, and the settings that lead there."""

import os
import random
import socket
from dataclasses import asdict, dataclass, fields
from typing import Self

from stack import ROOT, StackError
from unstale.settings import OPTIONS, variable

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Ports:
    postgres: int = 5432
    redis: int = 6379
    kafka: int = 9092
    controller: int = 9093
    connect: int = 8083
    sidecar: int = 8090

    @classmethod
    def from_environment(cls) -> "Ports":
        given = {}
        for each in fields(cls):
            text = os.environ.get(port_variable(each.name), "").strip() or str(each.default)
            if not (text.isdecimal() and 0 < int(text) < 65536):
                raise StackError(f"{port_variable(each.name)} must be a port, from 1 to 65535.")
            given[each.name] = int(text)
        return cls(**given)

    @classmethod
    def unused(cls) -> Self:
        return cls(*unused_ports(len(fields(cls))))

    @property
    def variables(self) -> dict[str, str]:
        """As `from_environment` and docker-compose.yml read them."""
        return {port_variable(name): str(port) for name, port in asdict(self).items()}

    @property
    def settings(self) -> dict[str, str]:
        """Every setting of unstale, for a program that runs beside the stack."""
        return {variable(name): option.default for name, option in OPTIONS.items()} | {
            "UNSTALE_KAFKA": f"{HOST}:{self.kafka}",
            "UNSTALE_REDIS_URL": f"redis://{HOST}:{self.redis}/0",
            "UNSTALE_CONNECT_URL": f"http://{HOST}:{self.connect}",
            "UNSTALE_DATABASE_URL": f"postgresql://bank:teller@{HOST}:{self.postgres}/bank",
            "UNSTALE_CONNECTORS": str(ROOT / "connect" / "connectors"),
            "UNSTALE_LISTEN": f"{HOST}:{self.sidecar}",
        }


def port_variable(name: str) -> str:
    return f"STACK_{name.upper()}_PORT"


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def unused_ports(count: int) -> list[int]:
    """Picks ports below those that the kernel hands out, so that a restart finds its own free.

    A port may be bound long after it was picked, so each of pytest's processes has its own share.
    """
    process = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    share = range(20000 + process, 32000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
    candidates = filter(is_free, random.SystemRandom().sample(share, 200))
    return [next(candidates) for _ in range(count)]
