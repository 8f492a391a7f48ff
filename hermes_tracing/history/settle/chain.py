"""Give a session from before the plugin its place in a trace."""

from collections.abc import Callable
from pathlib import Path

from hermes_tracing.hermes.home import profile_name
from hermes_tracing.hermes.ids import cron_job_of
from hermes_tracing.model import names
from hermes_tracing.model.lineage import Identity, Lineage, SessionType
from hermes_tracing.model.spans import Source


class IdentityMaker:
    def __init__(self, home: Path, source: Source, find: Callable[[str, int], Identity | None]) -> None:
        self._home = home
        self._source = source
        self._find = find

    def make(
        self,
        session_id: str,
        lineage: Lineage,
        parent: Identity | None,
        *,
        start_ns: int | None,
        platform: str | None,
        review_kind: str | None = None,
    ) -> Identity:
        """``parent`` is ``None`` if the parent is gone or unknown. It is then named, but has no span."""
        assert lineage.type
        if parent and start_ns is not None:
            parent = self._segment_at(parent, start_ns)
        details = {
            names.PLATFORM: None if platform == "subagent" else platform,
            names.PROFILE: profile_name(self._home),
            names.TRIGGER: lineage.trigger,
            names.CRON_JOB: cron_job_of(session_id) if lineage.type is SessionType.CRON else None,
            names.REVIEW_KIND: review_kind,
            names.RECONSTRUCTED: lineage.is_reconstructed or None,
        }
        identity = Identity.new(
            session_id, lineage.type, source=self._source, parent=parent, details=details, start_ns=start_ns
        )
        if parent or lineage.parent_id is None:
            return identity
        return identity.naming_parent(lineage.parent_id, lineage.root_id)

    def _segment_at(self, session: Identity, time_ns: int) -> Identity:
        while session.has_outlived_its_trace() and (
            later := self._find(session.session_id, session.segment + 1)
        ):
            if later.start_ns > time_ns:
                break
            session = later
        return session
