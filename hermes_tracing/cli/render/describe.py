"""How sessions, spend and times are worded for people."""

from hermes_tracing.cli.render.layout import Part
from hermes_tracing.model.spend import Spend
from hermes_tracing.query.forms import local_time
from hermes_tracing.query.sessions import SessionView
from hermes_tracing.query.tool_uses import Change
from hermes_tracing.util.text import counted

NOT_RECORDED = "not recorded"
SPEND_TITLES = ("CALLS", "INPUT", "OUTPUT", "COST")

_TYPE_STYLES = {
    "user": "bold green",
    "cron": "bold yellow",
    "subagent": "bold cyan",
    "review_agent": "bold magenta",
    "compression_split": "bold blue",
}
_STATUS_STYLES = {"ok": "green", "running": "cyan", "interrupted": "yellow", "failed": "red"}


def short_time(time_ns: int | None, form: str = "%Y-%m-%d %H:%M") -> str:
    return "unknown" if time_ns is None else local_time(time_ns).strftime(form)


def type_part(kind: str) -> Part:
    return kind, _TYPE_STYLES.get(kind, "bold red")


def name_of(session: SessionView) -> list[Part]:
    return [type_part(session.type), " ", session.id]


def status_part(status: str) -> Part:
    return (status, _STATUS_STYLES[status]) if status in _STATUS_STYLES else ("-", "dim")


def spend_cells(spend: Spend) -> list[Part]:
    if not spend.has_tokens:
        return [str(spend.calls) if spend.calls else ("-", "dim"), ("-", "dim"), ("-", "dim"), _cost(spend)]
    return [f"{spend.calls:,}", f"{spend.input_tokens:,}", f"{spend.output_tokens:,}", _cost(spend)]


def spend_sentence(spend: Spend) -> str:
    if not spend.has_tokens and not spend.calls:
        return NOT_RECORDED
    parts = [
        counted(spend.calls, "call") + (f" ({spend.failed_calls:,} failed)" if spend.failed_calls else "")
    ]
    if spend.has_tokens:
        cached = f" ({spend.cache_read_tokens:,} cached)" if spend.cache_read_tokens else ""
        parts += [f"{spend.input_tokens:,} tokens in{cached}", f"{spend.output_tokens:,} out"]
    else:
        parts.append(f"tokens {NOT_RECORDED}")
    parts.append(dollars(spend.cost_usd) if spend.has_cost else "cost unknown")
    if spend.has_cost and spend.unpriced_calls:
        parts.append(f"plus {counted(spend.unpriced_calls, 'call')} of unknown cost")
    if spend.unrecorded_sessions:
        parts.append(f"plus {counted(spend.unrecorded_sessions, 'session')} whose spend was {NOT_RECORDED}")
    return ", ".join(parts)


def change_phrase(change: Change) -> str:
    target = f"skill {change.skill}" if change.tool == "skill_manage" else "memory"
    target = "user profile" if change.memory == "user" else target
    how = [change.action] if change.action else []
    how += [f"{change.times} times"] if change.times > 1 else []
    return f"{target} ({', '.join(how)})" if how else target


def dollars(amount: float) -> str:
    if 0 < amount < 0.00005:
        return "<$0.0001"
    return f"${amount:,.2f}" if amount >= 10 else f"${amount:.4f}"


def _cost(spend: Spend) -> Part:
    if not spend.has_cost:
        return "unknown" if spend.calls else NOT_RECORDED, "dim"
    return dollars(spend.cost_usd) + ("+" if spend.unpriced_calls or spend.unrecorded_sessions else "")
