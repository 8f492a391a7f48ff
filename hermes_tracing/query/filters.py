"""The filters that ``list`` and ``usage`` share, as SQL conditions on the table ``sessions``."""

from collections.abc import Sequence
from dataclasses import dataclass

from hermes_tracing.history.activity import read_tool_uses
from hermes_tracing.history.home_history import History
from hermes_tracing.model import names
from hermes_tracing.model.values import clean_text
from hermes_tracing.store import session_rows
from hermes_tracing.util import clock

IS_RUNNING = "sessions.id IN (SELECT session_id FROM open_spans)"
# How the session's last turn ended.
STATUS = f"""CASE
    WHEN {IS_RUNNING} THEN 'running'
    WHEN last_turn_error IN ('{names.INTERRUPTED}', '{names.PROCESS_ENDED}') THEN 'interrupted'
    WHEN last_turn_error IS NOT NULL THEN 'failed'
    WHEN turns OR is_finished OR EXISTS (
        SELECT 1 FROM sessions AS child
        WHERE child.claimed_parent_id = sessions.id AND child.type = 'compression_split'
    ) THEN 'ok'
    WHEN abandoned_ns < :now THEN 'interrupted'
    ELSE 'unknown'
END"""
_INT64 = 2**63 - 1

Parameters = dict[str, object]


@dataclass(frozen=True)
class Filters:
    types: Sequence[str] = ()
    platforms: Sequence[str] = ()
    statuses: Sequence[str] = ()
    since_ns: int | None = None
    until_ns: int | None = None
    tool: str | None = None
    skill: str | None = None


def session_condition(history: History, filters: Filters) -> tuple[str, Parameters]:
    """Every filter except the period, which means something different to each question."""
    conditions = ["TRUE"]
    parameters: Parameters = {"now": clock.now_ns(), "tool": filters.tool, "skill": filters.skill}
    choices = (("type", filters.types), ("platform", filters.platforms), (STATUS, filters.statuses))
    for number, (column, values) in enumerate(choices):
        if values:
            named = {f"choice_{number}_{index}": value for index, value in enumerate(values)}
            conditions.append(f"{column} IN ({', '.join(':' + name for name in named)})")
            parameters |= named
    if filters.tool is not None:
        conditions.append("sessions.id IN (SELECT session_id FROM tool_uses WHERE tool = :tool)")
    if filters.skill is not None:
        conditions.append(
            "sessions.id IN (SELECT session_id FROM tool_uses WHERE skill = :skill AND changes)"
        )
    if filters.tool is not None or filters.skill is not None:
        read_tool_uses(history, session_rows.with_unread_tools(history.store))
    cleaned = {
        name: clean_text(value) if isinstance(value, str) else value for name, value in parameters.items()
    }
    return " AND ".join(conditions), cleaned


def period_condition(column: str, filters: Filters, unit: int = 1) -> str:
    """``column`` is a time in units of that many nanoseconds. An unknown time is in no period."""
    if filters.since_ns is None and filters.until_ns is None:
        return "TRUE"
    since = min(max(filters.since_ns or 0, 0), _INT64)
    until = _INT64 if filters.until_ns is None else min(max(filters.until_ns, 0), _INT64)
    return f"{column} >= {since // unit} AND {column} < {until // unit}"
