"""All that is known of one session: who started it, what it started, and what it changed and cost."""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from hermes_tracing.hermes.config import read_home_config
from hermes_tracing.hermes.state_db import StateDbError
from hermes_tracing.history.activity import copied_from
from hermes_tracing.history.classifier import is_misnamed
from hermes_tracing.history.home_history import History
from hermes_tracing.history.verdicts import BRANCH
from hermes_tracing.model.lineage import SessionType
from hermes_tracing.query import families, sessions
from hermes_tracing.query.forms import Json, Total
from hermes_tracing.query.sessions import SessionView
from hermes_tracing.query.tool_uses import Change, changes_in, tool_uses
from hermes_tracing.query.usage import UNCOUNTED
from hermes_tracing.store import session_rows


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
    changes: list[Change]
    tools: Counter[str]
    family: Total
    trace_url: str | None
    notes: list[str]

    def to_json(self) -> Json:
        def relative(session: SessionView) -> Json:
            return {"own_session_id": session.id, "session_type": session.type}

        return self.session.to_json() | {
            "ancestors": list(map(relative, self.ancestors)),
            "started_by": self.starter.to_json(),
            "children": list(map(relative, self.children)),
            "changes": [change.to_json() for change in self.changes],
            "tools": dict(self.tools),
            "family_usage": self.family.to_json(),
            "trace_url": self.trace_url,
            "notes": [*self.notes, UNCOUNTED],
        }


def details(history: History, session: SessionView) -> Details:
    ancestors = list(families.ancestors(history, session))
    uses = tool_uses(history, [session])[session.id]
    tools: Counter[str] = Counter()
    for use in uses:
        tools[use.tool] += use.calls
    return Details(
        session,
        ancestors,
        _starter(history, [session, *ancestors]),
        families.children(history, session),
        changes_in(uses),
        tools,
        families.family_total(history, session.family_id),
        read_home_config(history.home).settings.trace_url(session.trace_id) if session.trace_id else None,
        list(_notes(history, session)),
    )


def _starter(history: History, chain: Sequence[SessionView]) -> Starter:
    top = chain[-1]
    if top.cron_job:
        return Starter(StarterKind.CRON_JOB, top.platform, {"cron_job_id": top.cron_job})
    if top.lineage.trigger in (StarterKind.CURATOR, StarterKind.KANBAN, StarterKind.BATCH):
        return Starter(StarterKind(top.lineage.trigger), top.platform, {})
    # A gateway may record the person only on a later session of the conversation.
    for each in reversed(chain):
        try:
            facts = history.database.starter(each.id) if each.has_row else {}
        except StateDbError:
            break
        if "user_id" in facts or "chat_id" in facts:
            return Starter(
                StarterKind.PERSON if "user_id" in facts else StarterKind.CHAT, top.platform, facts
            )
    return Starter(StarterKind.UNKNOWN, top.platform, {})


def _notes(history: History, session: SessionView) -> Iterator[str]:
    records = history.classifier.records_of(session.id)
    if records and records.overwritten_by:
        review = sessions.session(history, records.overwritten_by)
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
    if _may_begin_with_a_copy(session) and copied_from(history, session.id) is None:
        yield "Its parent's messages are gone, so tool calls that it copied from them count as its own."
    is_in_trace = session.has_traced_turns or session_rows.has_reconstructed_spans(history.store, session.id)
    if session.trace_id and not is_in_trace:
        yield "Its turns are not in the trace until `backfill --export` sends them."


def _may_begin_with_a_copy(session: SessionView) -> bool:
    lineage = session.lineage
    may_be_branch = lineage.trigger == BRANCH or (
        lineage.candidates == (SessionType.USER,) and not lineage.trigger
    )
    return may_be_branch or SessionType.COMPRESSION_SPLIT in (lineage.type, *lineage.candidates)
