"""All that is known of one session: who started it, what it started, and what it changed and cost."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from hermes_tracing.config.settings import Settings
from hermes_tracing.hermes.state_db import StateDbError
from hermes_tracing.history.classifier import is_misnamed
from hermes_tracing.history.home import Home
from hermes_tracing.history.rules.verdicts import BRANCH
from hermes_tracing.history.transcript import copied_from
from hermes_tracing.model.lineage import SessionType
from hermes_tracing.model.values import Json
from hermes_tracing.query import families, sessions
from hermes_tracing.query.activity.changes import ChangeCount, change_counts
from hermes_tracing.query.activity.failures import FailedTurn, failed_turns
from hermes_tracing.query.activity.tools import ToolTotal, tools_of
from hermes_tracing.query.forms import Total, cost_source_note
from hermes_tracing.query.jobs import failure_notes
from hermes_tracing.query.sessions import SessionView
from hermes_tracing.store.reading.sessions import has_reconstructed_spans
from hermes_tracing.store.schema import Delivery


class StarterKind(StrEnum):
    PERSON = "person"
    CHAT = "chat"
    CRON_JOB = "cron_job"
    CURATOR = "curator"
    KANBAN = "kanban"
    BATCH = "batch"
    UNKNOWN = "unknown"


class Starter(NamedTuple):
    """Whoever or whatever began the family."""

    kind: StarterKind
    platform: str | None
    facts: dict[str, str]
    """The cron job's id, or what state.db has of the person and the chat."""

    def to_json(self) -> Json:
        return {"kind": self.kind.value, "platform": self.platform, **self.facts}


class Details(NamedTuple):
    session: SessionView
    ancestors: list[SessionView]
    starter: Starter
    children: list[SessionView]
    scheduler: SessionView | None
    """The session that created the cron job, if it is on record."""
    changes: list[ChangeCount]
    tools: list[ToolTotal]
    failed_turns: list[FailedTurn]
    family: Total
    trace_url: str | None
    notes: list[str]

    def to_json(self) -> Json:
        return self.session.to_json() | {
            "ancestors": [each.reference() for each in self.ancestors],
            "started_by": self.starter.to_json(),
            "children": [each.reference() for each in self.children],
            "changes": [change.to_json() for change in self.changes],
            "tools": {each.tool: each.calls for each in self.tools},
            "failed_tools": {each.tool: each.failures for each in self.tools if each.failures},
            "failed_turns": [each.to_json() for each in self.failed_turns],
            "family_usage": self.family.to_json(),
            "trace_url": self.trace_url,
            "notes": self.notes,
        }


def details(home: Home, session: SessionView) -> Details:
    ancestors = list(sessions.ancestors(home, session))
    family, scheduled_by = (
        families.family_total(home, session.family_id),
        [session, *ancestors][-1].scheduled_by,
    )
    notes = [*failure_notes(home, session), *_notes(home, session), cost_source_note(family.spend)]
    return Details(
        session,
        ancestors,
        starter_of(home, [session, *ancestors]),
        families.children(home, session),
        sessions.session(home, scheduled_by) if scheduled_by else None,
        change_counts(home, [session])[session.id],
        tools_of(home, session),
        failed_turns(home, session),
        family,
        trace_url(home, session),
        list(filter(None, notes)),
    )


def trace_url(home: Home, session: SessionView) -> str | None:
    """``None`` unless there is a sign of a back end in which the link could open."""
    settings = home.settings
    # Spans are sent in order, so if any was ever sent, the oldest was.
    oldest = home.spans.execute("SELECT delivery FROM spans ORDER BY seq LIMIT 1").fetchall()
    has_back_end = (
        settings.endpoint or settings.jaeger_url != Settings.jaeger_url or oldest == [(Delivery.SENT,)]
    )
    return settings.trace_url(session.trace_id) if session.trace_id and has_back_end else None


def starter_of(home: Home, chain: Sequence[SessionView]) -> Starter:
    """``chain`` is a session followed by its ancestors."""
    top = chain[-1]
    if top.job:
        job = {"cron_job_id": top.job.id, "job_name": top.job.name, "scheduled_by": top.scheduled_by}
        return Starter(
            StarterKind.CRON_JOB, top.platform, {key: value for key, value in job.items() if value}
        )
    if top.lineage.trigger in (StarterKind.CURATOR, StarterKind.KANBAN, StarterKind.BATCH):
        return Starter(StarterKind(top.lineage.trigger), top.platform, {})
    # A gateway may record the person only on a later session of the conversation.
    for each in reversed(chain):
        try:
            facts = home.database.starter(each.id) if each.has_row else {}
        except StateDbError:
            break
        if "user_id" in facts or "chat_id" in facts:
            # Hermes records whoever spoke first in a chat, and we know who began the turn.
            if (person := chain[0].person) and (person.name or person.id != facts.get("user_id")):
                facts |= {"user_id": person.id, "user_name": person.name or person.id}
            return Starter(
                StarterKind.PERSON if "user_id" in facts else StarterKind.CHAT, top.platform, facts
            )
    return Starter(StarterKind.UNKNOWN, top.platform, {})


def _notes(home: Home, session: SessionView) -> Iterator[str]:
    records = home.classifier.records_of(session.id)
    if records and records.overwritten_by:
        review = sessions.session(home, records.overwritten_by)
        did = "overwrote" if review and review.lineage.type else "may have overwritten"
        counted_as = f"counted as {review.id}" if review else "not counted as its own"
        yield f"A review {did} its file. That last turn is {counted_as}."
    if records and records.is_overwriter:
        yield "Hermes did not keep this review's own id, so it is named after its parent."
    for file in records.files if records and not records.is_last_turn_only else ():
        if is_misnamed(file):
            yield f"{file.name} holds this session, because Hermes kept writing to it after /new or /resume."
    if not session.lineage.is_reconstructed:
        return
    if _may_begin_with_a_copy(session) and copied_from(home, session.id) is None:
        yield "Its parent's messages are gone, so tool calls that it copied from them count as its own."
    is_in_trace = session.has_traced_turns or has_reconstructed_spans(home.store, session.id)
    if session.trace_id and not is_in_trace:
        yield "Its turns are not in the trace until `backfill --export` sends them."


def _may_begin_with_a_copy(session: SessionView) -> bool:
    lineage = session.lineage
    may_be_branch = lineage.trigger == BRANCH or (
        lineage.candidates == (SessionType.USER,) and not lineage.trigger
    )
    return may_be_branch or SessionType.COMPRESSION_SPLIT in (lineage.type, *lineage.candidates)
