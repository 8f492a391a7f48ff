"""What the form of one of Hermes's ids says about a session."""

import re
from datetime import datetime, timedelta

ID_RESOLUTION = timedelta(seconds=1)

_GENERATED_ID = re.compile(r"(\d{8})_(\d{6})_[0-9a-f]{6,8}")
_CRON_ID = re.compile(r"cron_(.+)_\d{8}_\d{6}")
_CRON_REQUEST = re.compile(r"cron:([^:]+):.+")


def time_in_id(session_id: str) -> datetime | None:
    """The local time, to the second, at which Hermes generated this id."""
    match = _GENERATED_ID.fullmatch(session_id)
    try:
        return datetime.fromisoformat(f"{match[1]}T{match[2]}") if match else None
    except ValueError:
        return None


def cron_job_of(session_id: str) -> str | None:
    """The job that an id of the form ``cron_<job>_<date>_<time>`` names, or ``None`` for any other id."""
    match = _CRON_ID.fullmatch(session_id)
    return match[1] if match else None


def cron_job_of_request(request_id: object) -> str | None:
    """The job that ``cron:<job>:<execution>`` names. From 0.22, that is the task id of a cron run's turn."""
    match = _CRON_REQUEST.fullmatch(request_id) if isinstance(request_id, str) else None
    return match[1] if match else None
