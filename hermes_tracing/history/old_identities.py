"""Give a session from before the plugin its place in a trace."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hermes_tracing.hermes.home import profile_name
from hermes_tracing.history.verdicts import cron_job_of
from hermes_tracing.model import names
from hermes_tracing.model.lineage import Identity, SessionType
from hermes_tracing.model.spans import Source

Find = Callable[[str, int], Identity | None]


class Past(NamedTuple):
    """What is settled about a session."""

    session_id: str
    type: SessionType
    parent_id: str | None
    root_id: str
    start_ns: int | None
    platform: str | None
    trigger: str | None
    review_kind: str | None = None
    reconstructed: bool = True


def new_identity(past: Past, parent: Identity | None, home: Path, source: Source, find: Find) -> Identity:
    """``parent`` is ``None`` where the parent is gone or unknown: it is named, but has no span."""
    if parent and past.start_ns is not None:
        parent = _segment_at(parent, past.start_ns, find)
    details = {
        names.PLATFORM: None if past.platform == "subagent" else past.platform,
        names.PROFILE: profile_name(home),
        names.TRIGGER: past.trigger,
        names.CRON_JOB: cron_job_of(past.session_id) if past.type is SessionType.CRON else None,
        names.REVIEW_KIND: past.review_kind,
        names.RECONSTRUCTED: past.reconstructed or None,
    }
    identity = Identity.new(
        past.session_id, past.type, source=source, parent=parent, details=details, start_ns=past.start_ns
    )
    if parent or past.parent_id is None:
        return identity
    return identity.naming_parent(past.parent_id, past.root_id)


def _segment_at(session: Identity, time_ns: int, find: Find) -> Identity:
    while session.has_outlived_its_trace() and (later := find(session.session_id, session.segment + 1)):
        if later.start_ns > time_ns:
            break
        session = later
    return session
