"""``hermes-tracing show``."""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from hermes_tracing.catalog.actions import may_carry_foreign_calls, tool_uses
from hermes_tracing.catalog.catalog import Catalog
from hermes_tracing.catalog.sessions import Session
from hermes_tracing.catalog.spend import Total, combine
from hermes_tracing.cli.reading import one_session
from hermes_tracing.cli.render import describe
from hermes_tracing.cli.render.layout import Line, Row, columns, print_json, print_lines
from hermes_tracing.hermes.config import read_home_config
from hermes_tracing.hermes.state_db import StateDbError
from hermes_tracing.history.classifier import is_misnamed
from hermes_tracing.history.verdicts import UNKNOWN
from hermes_tracing.store.queries import ToolUse, reconstructed_sessions
from hermes_tracing.util.text import counted

_LISTED = 12
_KINDS = {
    "user": "a conversation",
    "cron": "a run of a cron job",
    "subagent": "a subagent",
    "review_agent": "a review agent",
    "compression_split": "a continuation after compression",
    UNKNOWN: "a session of unknown lineage",
}
_BY_TRIGGER = {
    "branch": "a branch of a conversation",
    "background": "a background task",
    "curator": "the curator, a review agent",
    "kanban": "a kanban worker",
    "batch": "a batch run",
}


def run(options: argparse.Namespace) -> int:
    with one_session(options) as (catalog, session):
        uses = tool_uses(catalog, session)
        family = combine(each.total for top in catalog.family_of(session) for each, _ in top.descendants())
        starter = _starter(catalog, session)
        trace_id, _ = session.span
        url = read_home_config(catalog.home).settings.trace_url(trace_id) if trace_id else None
        notes = list(_notes(catalog, session))
    if options.json:
        print_json(
            describe.session_json(session)
            | {
                "ancestors": [_relative(each) for each in session.ancestors()],
                "started_by": starter,
                "children": [_relative(each) for each in session.children],
                "changes": describe.changes_json(uses),
                "tools": dict(_tool_counts(uses)),
                "family_usage": describe.total_json(family),
                "trace_url": url,
                "notes": [*notes, describe.UNCOUNTED],
            }
        )
        return 0
    facts = _facts(session, starter, uses, family) | {
        "File": [[session.file.path]] if session.file else [],
        "Trace": [[url]] if url else [],
        "Note": [[note] for note in notes],
    }
    rows: list[Row] = [
        [[("" if index else title, "dim")], line]
        for title, lines in facts.items()
        for index, line in enumerate(lines)
    ]
    print_lines([_headline(session), [], *columns(rows), [], [(describe.UNCOUNTED, "dim")]])
    return 0


def _headline(session: Session) -> Line:
    has_own_trigger = session.type in ("user", "review_agent")
    kind = (has_own_trigger and _BY_TRIGGER.get(session.trigger or "")) or _KINDS[session.type]
    parent_id = session.verdict.parent_id
    return [(session.id, "bold"), f" is {kind}", f", started by {parent_id}" if parent_id else ""]


def _facts(
    session: Session, starter: dict[str, Any], uses: Sequence[ToolUse], family: Total
) -> dict[str, Sequence[Line]]:
    details = [
        session.review_kind and f"of {session.review_kind.replace('both', 'memory and skills')}",
        session.origin != session.type and f"origin {session.origin}",
        session.verdict.candidates and f"may be {' or '.join(session.verdict.candidates)}",
    ]
    detail = ", ".join(each for each in details if isinstance(each, str) and each)
    chain = _shortened([describe.name_of(each) for each in session.ancestors()])
    top = [session, *session.ancestors()][-1]
    if top.verdict.parent_id:
        chain.append([f"{top.verdict.parent_id} (no longer on record)"])
    error = session.error_type if session.error_type != session.status else None
    tools = ", ".join(f"{tool} ({count})" for tool, count in _tool_counts(uses).most_common())
    changes: list[Line] = [[(describe.change_phrase(use), "yellow")] for use in uses if use.changes]
    return {
        "Type": [[describe.type_part(session.type), f" ({detail})" if detail else ""]],
        "Why": [[session.verdict.evidence]],
        "Started by": [*chain, [_starter_phrase(session, starter)]],
        "Began": [[describe.short_time(session.start_ns, "%Y-%m-%d %H:%M:%S")]],
        "Model": [[session.model]] if session.model else [],
        "Status": [[session.status, f" ({error})" if error else ""]],
        "Children": _shortened([describe.name_of(child) for child in session.children]),
        "Changed": changes or [["no skill or memory"]],
        "Tools": [[tools]] if tools else [],
        "Own spend": [[describe.spend_sentence(session.total)]],
        "Family spend": [[f"{counted(family.sessions, 'session')}: {describe.spend_sentence(family)}"]],
    }


def _starter(catalog: Catalog, session: Session) -> dict[str, Any]:
    """Whoever is at the top of the chain."""
    line = [session, *session.ancestors()]
    top = line[-1]
    starter: dict[str, Any] = {"kind": UNKNOWN, "platform": top.platform}
    if top.cron_job:
        return starter | {"kind": "cron_job", "cron_job_id": top.cron_job}
    if top.trigger in ("curator", "kanban", "batch"):
        return starter | {"kind": top.trigger}
    # A gateway may note the person only on a later session of the conversation.
    for each in reversed(line):
        try:
            noted = catalog.records.database.starter(each.id) if each.finding and each.finding.row else {}
        except StateDbError:
            break
        if "user_id" in noted or "chat_id" in noted:
            return starter | {"kind": "person" if "user_id" in noted else "chat"} | noted
    return starter


def _starter_phrase(session: Session, starter: dict[str, Any]) -> str:
    if starter["kind"] == "cron_job":
        return f"cron job {starter['cron_job_id']}"
    where = f" on {starter['platform']}" if starter["platform"] else ""
    if starter["kind"] == UNKNOWN:
        if any(each.finding and each.finding.row for each in (session, *session.ancestors())):
            return f"unknown: Hermes recorded no person or chat{where}"
        return f"unknown: state.db has no readable row for this conversation{where}"
    if starter["kind"] not in ("person", "chat"):
        return f"Hermes's {starter['kind']}"
    labels = {"user_id": "user", "chat_id": "chat", "thread_id": "thread"}
    who = ", ".join(f"{label} {starter[key]}" for key, label in labels.items() if key in starter)
    return who + (f" ({starter['display_name']})" if "display_name" in starter else "") + where


def _notes(catalog: Catalog, session: Session) -> Iterator[str]:
    finding = session.finding
    if finding and finding.overwritten_by:
        review = catalog.sessions.get(finding.overwritten_by)
        did = "overwrote" if review and review.verdict.type else "may have overwritten"
        counted_as = f"counted as {review.id}" if review else "not counted as its own"
        yield f"A review {did} its file. That last turn is {counted_as}."
    if finding and finding.is_overwriter:
        yield "Hermes did not keep this review's own id, so it is named after its parent."
    for file in finding.files if finding and not finding.is_last_turn_only else ():
        if is_misnamed(file):
            yield f"{file.name} holds this session, because Hermes kept writing to it after /new or /resume."
    if may_carry_foreign_calls(session):
        yield "Its parent's messages are gone, so tool calls that it copied from them count as its own."
    is_old = session.is_reconstructed and not session.has_traced_turns
    if is_old and session.span[0] and session.id not in reconstructed_sessions(catalog.store):
        yield "Its turns are not in the trace until `backfill --export` sends them."


def _relative(session: Session) -> dict[str, str]:
    return {"own_session_id": session.id, "session_type": session.type}


def _tool_counts(uses: Sequence[ToolUse]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for use in uses:
        counts[use.tool] += use.calls
    return counts


def _shortened(lines: list[Line]) -> list[Line]:
    if len(lines) <= _LISTED + 1:
        return lines
    return [*lines[: _LISTED // 2], [(f"… {len(lines) - _LISTED:,} more", "dim")], *lines[-_LISTED // 2 :]]
