"""What the classifier says about a session, and what Hermes's ids give away."""

import re
from datetime import datetime
from typing import NamedTuple

from hermes_tracing.model.lineage import SessionType

UNKNOWN = "unknown"
BRANCH = "branch"

_GENERATED_ID = re.compile(r"(\d{8})_(\d{6})_[0-9a-f]{6,8}")
_CRON_ID = re.compile(r"cron_(.+)_\d{8}_\d{6}")
_BACKGROUND_ID = re.compile(r"bg_\d{6}_[0-9a-f]+")


class Verdict(NamedTuple):
    type: SessionType | None
    """``None`` unless both the type and the parent are settled."""
    parent_id: str | None
    evidence: str
    """Why; or, for an unknown, why not."""
    trigger: str | None = None
    candidates: tuple[SessionType, ...] = ()


def unknown(reason: str, *candidates: SessionType, parent_id: str | None = None) -> Verdict:
    return Verdict(None, parent_id, reason, candidates=candidates)


def in_a_cycle(parent_id: str | None) -> Verdict:
    reason = f"its parent is given as {parent_id}, but following the parents leads back to it"
    return unknown(reason, SessionType.USER, SessionType.SUBAGENT, SessionType.COMPRESSION_SPLIT)


def by_id_and_platform(session_id: str, platform: str | None) -> Verdict | None:
    """The kinds that a session without a recorded parent shows by its labels alone."""
    if platform == "curator":
        return Verdict(SessionType.REVIEW_AGENT, None, "its platform is curator", "curator")
    if platform == "cron" and cron_job_of(session_id):
        return Verdict(SessionType.CRON, None, "its platform is cron, and its id names a job")
    if _BACKGROUND_ID.fullmatch(session_id):
        reason = "it is a /background task, and Hermes does not record which session started those"
        return Verdict(None, None, reason, "background", (SessionType.USER,))
    return None


def cron_job_of(session_id: str) -> str | None:
    match = _CRON_ID.fullmatch(session_id)
    return match[1] if match else None


def time_in_id(session_id: str) -> datetime | None:
    """The local time, to the second, at which Hermes made this id up."""
    match = _GENERATED_ID.fullmatch(session_id)
    try:
        return datetime.fromisoformat(f"{match[1]}T{match[2]}") if match else None
    except ValueError:
        return None
