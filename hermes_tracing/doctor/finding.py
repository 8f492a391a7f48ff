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
    mend: str | None = None
    value: object = None
    """The count or version that the message is about, for programs."""


def ok(check: str, message: str, value: object = None) -> Finding:
    return Finding(check, Status.OK, message, None, value)


def warning(check: str, message: str, mend: str, value: object = None) -> Finding:
    return Finding(check, Status.WARNING, message, mend, value)


def fault(check: str, message: str, mend: str, value: object = None) -> Finding:
    return Finding(check, Status.FAULT, message, mend, value)
