"""Each session's totals: its turns, its spend by minute and model, and its use of tools."""

import sqlite3
from collections.abc import Iterable

from hermes_tracing.model import names
from hermes_tracing.model.spans import Span
from hermes_tracing.model.spend import Spend
from hermes_tracing.model.tool_uses import ToolUse, uses_in
from hermes_tracing.store.schema import CountedBy
from hermes_tracing.util import clock

Store = sqlite3.Connection

UNKNOWN_MINUTE = -1
SUMS = ", ".join(f"sum({name})" for name in Spend._fields)

_TOKENS = (
    names.INPUT_TOKENS,
    names.OUTPUT_TOKENS,
    names.CACHE_READ_TOKENS,
    names.CACHE_WRITE_TOKENS,
    names.REASONING_TOKENS,
)
# The span keeps what the provider said, but a figure above this would overflow every sum that includes it.
_IMPLAUSIBLE = 10**12
_ADD_USAGE = f"""
    INSERT INTO usage VALUES (?, ?, ?, ?{", ?" * len(Spend._fields)})
    ON CONFLICT (session_id, minute, model, counted_by)
    DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in Spend._fields)}
"""
_ADD_TOOL_USE = """
    INSERT INTO tool_uses VALUES (?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (session_id, counted_by, tool, action, skill, memory)
    DO UPDATE SET calls = calls + excluded.calls, changes = changes + excluded.changes
"""
_ADD_TURN = """
    UPDATE sessions SET
        turns = turns + 1,
        last_turn_error = CASE WHEN last_turn_ns > :end THEN last_turn_error ELSE :error END,
        last_turn_ns = max(coalesce(last_turn_ns, 0), :end)
    WHERE id = :session
"""


def add_spans(store: Store, spans: Iterable[Span]) -> None:
    """Count these spans. The caller passes each one once."""
    calls, turns = [], []
    tools: list[tuple[object, ...]] = []
    for span in spans:
        operation = span.operation
        if operation == names.CHAT:
            calls.append(_usage_row(span))
        elif operation == names.TOOL:
            tools += [(span.session_id, CountedBy.US, *use) for use in uses_in(span.attributes)]
        elif operation == names.TURN:
            turns.append({"session": span.session_id, "end": span.end_ns, "error": span.error_type})
    store.executemany(_ADD_USAGE, calls)
    store.executemany(_ADD_TOOL_USE, tools)
    store.executemany(_ADD_TURN, turns)


def traced_spend(store: Store, session_id: str) -> dict[CountedBy, Spend]:
    query = f"SELECT counted_by, {SUMS} FROM usage WHERE session_id = ? AND counted_by != ? GROUP BY 1"
    return {CountedBy(by): Spend(*sums) for by, *sums in store.execute(query, (session_id, CountedBy.HERMES))}


def forget_untraced(store: Store, session_id: str) -> None:
    for table in ("usage", "tool_uses"):
        store.execute(
            f"DELETE FROM {table} WHERE session_id = ? AND counted_by = ?", (session_id, CountedBy.HERMES)
        )


def add_untraced_spend(
    store: Store, session_id: str, time_ns: int | None, model: str | None, spend: Spend
) -> None:
    minute = UNKNOWN_MINUTE if time_ns is None else time_ns // clock.MINUTE
    store.execute(_ADD_USAGE, (session_id, minute, model or "", CountedBy.HERMES, *spend))


def add_untraced_tools(store: Store, session_id: str, uses: Iterable[ToolUse]) -> None:
    store.executemany(_ADD_TOOL_USE, ((session_id, CountedBy.HERMES, *use) for use in uses))


def _usage_row(span: Span) -> tuple[object, ...]:
    get = span.attributes.get
    cost = get(names.COST_USD)
    priced = isinstance(cost, int | float) and 0 <= cost < _IMPLAUSIBLE
    return (
        span.session_id,
        span.start_ns // clock.MINUTE,
        str(get(names.REQUEST_MODEL, "")),
        # Hermes tries to price exactly the calls that it counts.
        CountedBy.US if get(names.COST_STATUS) is None else CountedBy.BOTH,
        1,
        span.error_type is not None,
        _is_count(get(names.INPUT_TOKENS)),
        priced,
        *[count if _is_count(count := get(name)) else 0 for name in _TOKENS],
        cost if priced else 0,
        0,
    )


def _is_count(value: object) -> bool:
    return isinstance(value, int) and 0 <= value < _IMPLAUSIBLE
