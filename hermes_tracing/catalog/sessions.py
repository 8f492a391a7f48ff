"""One session, from all that is known of it, and its place among the others."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from hermes_tracing.catalog.spend import Total, add_up, untraced_spend
from hermes_tracing.hermes.session_files import ANSWER, TOOL_CALL, OldFile, local_time
from hermes_tracing.history.classifier import LIVE_EVIDENCE, Finding
from hermes_tracing.history.verdicts import UNKNOWN, Verdict, cron_job_of, in_a_cycle
from hermes_tracing.model import names
from hermes_tracing.model.lineage import SessionType
from hermes_tracing.store.queries import Charge, Published
from hermes_tracing.util import clock

OK, RUNNING, INTERRUPTED, FAILED = "ok", "running", "interrupted", "failed"

# An untraced turn that has been silent for this long is not going to finish.
_ABANDONED_SECONDS = 3600
_ADOPTED_EVIDENCE = "this was settled from Hermes's records when it was first resumed, stamped or exported"


@dataclass(slots=True, eq=False)
class Session:
    id: str
    verdict: Verdict
    start_ns: int | None
    published: Published | None
    finding: Finding | None
    traced_charges: list[Charge]
    is_running: bool
    parent: "Session | None" = field(default=None, repr=False)
    children: list["Session"] = field(default_factory=list, repr=False)
    root_id: str = ""
    origin: str = UNKNOWN
    platform: str | None = None
    cron_job: str | None = None
    trigger: str | None = None

    @property
    def type(self) -> str:
        return self.verdict.type.value if self.verdict.type else UNKNOWN

    @property
    def is_reconstructed(self) -> bool:
        """Its lineage comes from Hermes's records. It may have been traced since."""
        if self.published:
            return names.RECONSTRUCTED in self.published.details
        return self.verdict.evidence != LIVE_EVIDENCE

    @property
    def has_traced_turns(self) -> bool:
        return self.is_running or bool(self.published and self.published.turns)

    @property
    def file(self) -> OldFile | None:
        return self.finding.file if self.finding else None

    @property
    def span(self) -> tuple[str | None, str | None]:
        """The ids of its first trace and span, once it has any."""
        source = self.published or (self.finding and self.finding.stamp)
        return (source.trace_id, source.span_id) if source else (None, None)

    @property
    def review_kind(self) -> str | None:
        published = self.published.details.get(names.REVIEW_KIND) if self.published else None
        return published or (self.finding.review_kind if self.finding else None)

    @property
    def model(self) -> str | None:
        if self.traced_charges:
            return max(self.traced_charges, key=lambda charge: charge.spend.calls).model
        return self.finding.model if self.finding else None

    @property
    def error_type(self) -> str | None:
        return self.published.last_error if self.published and not self.is_running else None

    @property
    def status(self) -> str:
        """How its last turn ended."""
        if self.is_running:
            return RUNNING
        if error := self.error_type:
            return INTERRUPTED if error in (names.INTERRUPTED, names.PROCESS_ENDED) else FAILED
        if self.has_traced_turns or any(
            child.type == SessionType.COMPRESSION_SPLIT for child in self.children
        ):
            return OK
        if not (self.finding and self.finding.files):
            return UNKNOWN
        file = max(self.finding.files, key=lambda file: file.last_updated or "")
        # A review follows only a finished turn.
        if file.ends_with == ANSWER or self.finding.overwritten_by:
            return OK
        updated = local_time(file.last_updated) if file.ends_with == TOOL_CALL else None
        is_abandoned = updated and clock.now_ns() / clock.SECOND - updated.timestamp() > _ABANDONED_SECONDS
        return INTERRUPTED if is_abandoned else UNKNOWN

    @property
    def untraced_charge(self) -> Charge | None:
        """Hermes keeps one total for each session, so all of it is dated at the session's start."""
        row = self.finding.row if self.finding else None
        # If none is marked, we may just have been unable to see Hermes's estimates.
        counted = [charge for charge in self.traced_charges if charge.in_hermes_total] or self.traced_charges
        spend = row and untraced_spend(row, add_up(charge.spend for charge in counted))
        return Charge(self.start_ns, row.model, spend) if row and spend else None

    @property
    def total(self) -> Total:
        charges = (*self.traced_charges, self.untraced_charge)
        spend = add_up(charge.spend for charge in charges if charge)
        row = self.finding.row if self.finding else None
        # An empty row is a session in which nothing happened; so is a traced one without calls.
        has_worked = row is None or row.message_count > 1 or self.file is not None
        is_unrecorded = not spend.calls and has_worked and not self.has_traced_turns
        return Total(spend, 1, int(is_unrecorded))

    def ancestors(self) -> Iterator["Session"]:
        session = self.parent
        while session:
            yield session
            session = session.parent

    def descendants(self) -> Iterator[tuple["Session", int]]:
        """Itself first, then depth first, with each one's depth below it."""
        stack = [(self, 0)]
        while stack:
            session, depth = stack.pop()
            yield session, depth
            stack += [(child, depth + 1) for child in reversed(session.children)]


def verdict_of(published: Published | None, finding: Finding | None) -> Verdict:
    """An identity never changes, so it outranks whatever the records would say today."""
    if published is None:
        assert finding
        return finding.verdict
    evidence = LIVE_EVIDENCE
    if names.RECONSTRUCTED in published.details:
        agrees = finding and finding.verdict[:2] == (published.type, published.parent_id)
        is_explained = finding and agrees and finding.verdict.evidence != LIVE_EVIDENCE
        evidence = finding.verdict.evidence if finding and is_explained else _ADOPTED_EVIDENCE
    return Verdict(published.type, published.parent_id, evidence, published.details.get(names.TRIGGER))


def link(sessions: Mapping[str, Session]) -> None:
    """Join children to parents, and hand down what they inherit. ``sessions`` is in order of start."""
    for session in sessions.values():
        session.parent = sessions.get(session.verdict.parent_id or "")
    _cut_cycles(sessions)
    for session in sessions.values():
        if session.parent:
            session.parent.children.append(session)
    for top in sessions.values():
        if top.parent is None:
            for session, _ in top.descendants():
                _inherit(session)


def _cut_cycles(sessions: Mapping[str, Session]) -> None:
    reached_from: dict[str, Session] = {}
    for start in sessions.values():
        session: Session | None = start
        while session and session.id not in reached_from:
            reached_from[session.id] = start
            session = session.parent
        if session and reached_from[session.id] is start:
            while parent := session.parent:
                session.verdict, session.parent = in_a_cycle(parent.id), None
                session = parent


def _inherit(session: Session) -> None:
    parent, verdict, finding = session.parent, session.verdict, session.finding
    if (published := session.published) and verdict.type:
        session.root_id, session.origin, session.trigger = (
            published.root_id,
            published.origin.value,
            verdict.trigger,
        )
        session.platform = published.details.get(names.PLATFORM)
        session.cron_job = published.details.get(names.CRON_JOB)
        return
    stamped_root = finding.stamp.root_id if finding and finding.stamp and verdict.type else None
    session.root_id = stamped_root or (parent.root_id if parent else verdict.parent_id or session.id)
    platform = finding.platform if finding and finding.platform != "subagent" else None
    session.platform = (parent and parent.platform) or platform
    session.cron_job = parent.cron_job if parent else cron_job_of(session.root_id)
    if verdict.type is SessionType.COMPRESSION_SPLIT:
        session.origin, session.trigger = (parent.origin, parent.trigger) if parent else (UNKNOWN, None)
    else:
        session.origin, session.trigger = session.type, verdict.trigger
