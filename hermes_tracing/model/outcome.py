"""How a turn ended. A session's status is the outcome of its last turn."""

from enum import StrEnum

from hermes_tracing.model import names

INTERRUPTIONS = (names.INTERRUPTED, names.PROCESS_ENDED)
"""The values of ``error.type`` that mean that a turn was stopped. With any other, it failed."""
TIMED_OUT = "timeout"
"""The ``error.type`` of a turn or a cron run that Hermes stopped because it took too long."""


class Outcome(StrEnum):
    OK = "ok"
    RUNNING = "running"
    INTERRUPTED = "interrupted"
    FAILED = "failed"
    UNKNOWN = "unknown"

    @classmethod
    def of(cls, error_type: str | None) -> "Outcome":
        if error_type is None:
            return cls.OK
        return cls.INTERRUPTED if error_type in INTERRUPTIONS else cls.FAILED
