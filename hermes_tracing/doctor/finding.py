"""One line of the doctor's report."""

from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"
    """Worth knowing, such as a loss in the past, but tracing works."""
    FAULT = "fault"


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    message: str
    fix: str | None = None
    value: object = None
    """The count or version that the message is about, for programs."""

    def as_json(self) -> dict[str, object]:
        # `mend` is the released name of this key.
        keys: dict[str, object] = {"check": self.check, "status": self.status, "message": self.message}
        return keys | {"mend": self.fix, "value": self.value}


def ok(check: str, message: str, value: object = None) -> Finding:
    return Finding(check, Status.OK, message, None, value)


def warning(check: str, message: str, fix: str, value: object = None) -> Finding:
    return Finding(check, Status.WARNING, message, fix, value)


def fault(check: str, message: str, fix: str, value: object = None) -> Finding:
    return Finding(check, Status.FAULT, message, fix, value)
