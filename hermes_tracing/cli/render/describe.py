"""How sessions, spend and times read, for people and as JSON. docs/queries.md lists the keys."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from hermes_tracing.catalog.sessions import Session
from hermes_tracing.catalog.spend import Total
from hermes_tracing.cli.render.layout import Line, Part, Row
from hermes_tracing.store.queries import ToolUse
from hermes_tracing.util import clock
from hermes_tracing.util.text import counted

NOT_RECORDED = "not recorded"
UNCOUNTED = "Titles and summaries are not counted. Cost is Hermes's own estimate."
SPEND_TITLES = ("CALLS", "INPUT", "OUTPUT", "COST")

_TYPE_STYLES = {
    "user": "bold green",
    "cron": "bold yellow",
    "subagent": "bold cyan",
    "review_agent": "bold magenta",
    "compression_split": "bold blue",
}
_STATUS_STYLES = {"ok": "green", "running": "cyan", "interrupted": "yellow", "failed": "red"}
_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")


def session_json(session: Session) -> dict[str, Any]:
    trace_id, span_id = session.span
    file, stamp = session.file, session.finding and session.finding.stamp
    return {
        "session_id": file.held_id if file else session.id,
        "session_type": session.type,
        "parent_session_id": session.verdict.parent_id,
        "own_session_id": session.id,
        "root_session_id": session.root_id,
        "trace_id": trace_id,
        "span_id": span_id,
        "file": file.path if file else None,
        "lineage_evidence": (stamp and stamp.evidence) or session.verdict.evidence,
        "candidates": [kind.value for kind in session.verdict.candidates],
        "reconstructed": session.is_reconstructed,
        "origin": session.origin,
        "trigger": session.trigger,
        "review_kind": session.review_kind,
        "platform": session.platform,
        "cron_job_id": session.cron_job,
        "model": session.model,
        "started_at": iso_time(session.start_ns),
        "status": session.status,
        "error_type": session.error_type,
        "usage": total_json(session.total),
    }


def total_json(total: Total) -> dict[str, Any]:
    spend, has_tokens = total.spend, total.has_tokens
    return {
        "calls": spend.calls if spend.calls or not total.unrecorded_sessions else None,
        "failed_calls": spend.failed_calls,
        **{name: getattr(spend, name) if has_tokens else None for name in _TOKENS},
        "cost_usd": round(spend.cost_usd, 8) if total.has_cost else None,
        "unpriced_calls": total.unpriced_calls,
        "sessions": total.sessions,
        "unrecorded_sessions": total.unrecorded_sessions,
    }


def changes_json(uses: Iterable[ToolUse]) -> list[dict[str, Any]]:
    return [
        {
            "tool": use.tool,
            "action": use.action or None,
            "skill": use.skill or None,
            "memory": use.memory or None,
            "count": use.changes,
        }
        for use in uses
        if use.changes
    ]


def iso_time(time_ns: int | None) -> str | None:
    return None if time_ns is None else _local(time_ns).astimezone().isoformat(timespec="milliseconds")


def short_time(time_ns: int | None, form: str = "%Y-%m-%d %H:%M") -> str:
    return "unknown" if time_ns is None else _local(time_ns).strftime(form)


def type_part(kind: str) -> Part:
    return kind, _TYPE_STYLES.get(kind, "bold red")


def name_of(session: Session) -> Line:
    return [type_part(session.type), " ", session.id]


def status_part(status: str) -> Part:
    return (status, _STATUS_STYLES[status]) if status in _STATUS_STYLES else ("-", "dim")


def spend_cells(total: Total) -> Row:
    spend = total.spend
    if not total.has_tokens:
        return [
            [str(spend.calls) if spend.calls else ("-", "dim")],
            [("-", "dim")],
            [("-", "dim")],
            [_cost(total)],
        ]
    return [[f"{spend.calls:,}"], [f"{spend.input_tokens:,}"], [f"{spend.output_tokens:,}"], [_cost(total)]]


def spend_sentence(total: Total) -> str:
    spend = total.spend
    if not total.has_tokens and not spend.calls:
        return NOT_RECORDED
    parts = [
        counted(spend.calls, "call") + (f" ({spend.failed_calls:,} failed)" if spend.failed_calls else "")
    ]
    if total.has_tokens:
        cached = f" ({spend.cache_read_tokens:,} cached)" if spend.cache_read_tokens else ""
        parts += [f"{spend.input_tokens:,} tokens in{cached}", f"{spend.output_tokens:,} out"]
    else:
        parts.append(f"tokens {NOT_RECORDED}")
    parts.append(dollars(spend.cost_usd) if total.has_cost else "cost unknown")
    if total.has_cost and total.unpriced_calls:
        parts.append(f"plus {counted(total.unpriced_calls, 'call')} of unknown cost")
    if total.unrecorded_sessions:
        parts.append(f"plus {counted(total.unrecorded_sessions, 'session')} whose spend was {NOT_RECORDED}")
    return ", ".join(parts)


def change_phrase(use: ToolUse) -> str:
    target = f"skill {use.skill}" if use.tool == "skill_manage" else "memory"
    target = "user profile" if use.memory == "user" else target
    how = [use.action] if use.action else []
    how += [f"{use.changes} times"] if use.changes > 1 else []
    return f"{target} ({', '.join(how)})" if how else target


def dollars(amount: float) -> str:
    if 0 < amount < 0.00005:
        return "<$0.0001"
    return f"${amount:,.2f}" if amount >= 10 else f"${amount:.4f}"


def _cost(total: Total) -> Part:
    if not total.has_cost:
        return "unknown" if total.spend.calls else NOT_RECORDED, "dim"
    return dollars(total.spend.cost_usd) + ("+" if total.unpriced_calls or total.unrecorded_sessions else "")


def _local(time_ns: int) -> datetime:
    return datetime.fromtimestamp(time_ns / clock.SECOND)
