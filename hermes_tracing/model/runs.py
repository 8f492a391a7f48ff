"""One run of a cron job, as Hermes recorded it."""

from typing import NamedTuple

from hermes_tracing.model.outcome import Outcome

# Why a run failed. It may also be an HTTP status, or one of a turn's values of `error.type`.
RUN_FAILED = "run_failed"
NOT_STARTED = "not_started"
BLOCKED = "blocked"
SCRIPT_FAILED = "script_failed"
DELIVERY_FAILED = "delivery_failed"


class Run(NamedTuple):
    job_id: str
    start_ns: int
    end_ns: int
    outcome: Outcome
    error_type: str | None
    message: str | None = None
    """Hermes's own words for the error. They are content, and so are never stored."""
