"""What the form of a Hermes session id says about the session."""

import re

_CRON_ID = re.compile(r"cron_(.+)_\d{8}_\d{6}")


def cron_job_of(session_id: str) -> str | None:
    """The job that an id of the form ``cron_<job>_<date>_<time>`` names, or ``None`` for any other id."""
    match = _CRON_ID.fullmatch(session_id)
    return match[1] if match else None
