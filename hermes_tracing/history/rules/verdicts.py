"""What the rules for rows and for files share, such as what a session's id shows."""

import re
from datetime import datetime

from hermes_tracing.hermes.ids import cron_job_of, time_in_id
from hermes_tracing.hermes.session_files import OldFile, parse_time
from hermes_tracing.model import names
from hermes_tracing.model.lineage import Lineage, SessionType
from hermes_tracing.model.values import Attributes

OVERWRITER_SUFFIX = "_review"
"""Added to a session's id to name the review that overwrote its file, whose own id Hermes did not keep."""
BRANCH = "branch"

_BACKGROUND_ID = re.compile(r"bg_(\d{6}_[0-9a-f]+|[0-9a-f]{6})")


def unknown(reason: str, *candidates: SessionType, parent_id: str | None = None) -> Lineage:
    return Lineage(None, parent_id, reason, candidates=candidates)


def in_a_cycle(parent_id: str | None) -> Lineage:
    reason = f"its parent is given as {parent_id}, but following the parents leads back to it"
    return unknown(reason, SessionType.USER, SessionType.SUBAGENT, SessionType.COMPRESSION_SPLIT)


def by_id_and_platform(session_id: str, platform: str | None) -> Lineage | None:
    """The lineage of a session without a recorded parent, if its id or platform is enough to tell."""
    if platform == "curator":
        return Lineage(SessionType.REVIEW_AGENT, None, "its platform is curator", "curator")
    if platform == "cron" and cron_job_of(session_id):
        return Lineage(SessionType.CRON, None, "its platform is cron, and its id names a job")
    if _BACKGROUND_ID.fullmatch(session_id):
        reason = "it is a /background task, and Hermes does not record which session started those"
        return Lineage(None, None, reason, "background", (SessionType.USER,))
    return None


def recorded_details(
    lineage: Lineage, platform: str | None, cron_job: str | None, review_kind: str | None = None
) -> Attributes:
    """What Hermes's records give of the attributes of a session's span, before it inherits any."""
    return {
        names.PLATFORM: None if platform == "subagent" else platform,  # which says nothing of where it ran
        names.TRIGGER: lineage.trigger,
        names.CRON_JOB: cron_job,
        names.REVIEW_KIND: None if lineage.type is SessionType.COMPRESSION_SPLIT else review_kind,
    }


def born_at(file: OldFile) -> datetime | None:
    return time_in_id(file.held_id) or parse_time(file.session_start)


def local_iso(text: str | None) -> str | None:
    """A time from a file, in a form that sorts as text."""
    time = parse_time(text)
    return time.isoformat() if time else None
