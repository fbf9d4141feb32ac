"""What a check says."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from unstale.errors import UnstaleError
from unstale.redaction import redact


class Status(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    WARNING = "warning"
    ERROR = "error"
    """It can leave stale data or widen every update, or a service did not answer."""


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    subject: str
    message: str
    remedy: str | None


@dataclass(frozen=True)
class Check:
    """One check of one thing. Scripts depend on the name."""

    name: str
    subject: str

    def ok(self, message: str) -> Finding:
        return Finding(self.name, Status.OK, self.subject, message, None)

    def skipped(self, reason: str, remedy: str) -> Finding:
        return Finding(self.name, Status.SKIPPED, self.subject, f"not checked: {reason}", remedy)

    def warning(self, message: str, remedy: str) -> Finding:
        return Finding(self.name, Status.WARNING, self.subject, message, remedy)

    def error(self, message: str, remedy: str) -> Finding:
        return Finding(self.name, Status.ERROR, self.subject, message, remedy)

    def or_ok(self, problems: Iterable[Finding], message: str) -> list[Finding]:
        return list(dict.fromkeys(problems)) or [self.ok(message)]


def unreachable(service: str, error: UnstaleError, variable: str) -> Finding:
    problem = " ".join(redact(str(error)).split())
    return Check(f"{service}.reachable", "").error(problem, f"start it, or correct {variable}")
