"""Keep the per-session totals up to date as spans arrive."""

import json
import sqlite3
from collections.abc import Iterable

from hermes_tracing.model import names
from hermes_tracing.model.lineage import Identity
from hermes_tracing.model.spans import Span
from hermes_tracing.util import clock

_TOKENS = {
    "input_tokens": names.INPUT_TOKENS,
    "output_tokens": names.OUTPUT_TOKENS,
    "cache_read_tokens": names.CACHE_READ_TOKENS,
    "cache_write_tokens": names.CACHE_WRITE_TOKENS,
    "reasoning_tokens": names.REASONING_TOKENS,
}
# The span keeps what the provider said, but one such figure would overflow every total that it joins.
_IMPLAUSIBLE = 10**12
_SUMS = ("calls", "failed_calls", "metered_calls", "priced_calls", *_TOKENS, "cost_usd")
_ADD_USAGE = f"""
    INSERT INTO usage (session_id, minute, model, in_hermes_total, {", ".join(_SUMS)})
    VALUES (?, ?, ?, ?{", ?" * len(_SUMS)})
    ON CONFLICT DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in _SUMS)}
"""
_ADD_TOOL_USE = """
    INSERT INTO tool_uses VALUES (?, ?, ?, ?, ?, 1, ?)
    ON CONFLICT DO UPDATE SET calls = calls + 1, changes = changes + excluded.changes
"""
_ADD_TURN = """
    UPDATE sessions SET
        turns = turns + 1,
        last_turn_error = CASE WHEN last_turn_ns > :end THEN last_turn_error ELSE :error END,
        last_turn_ns = max(coalesce(last_turn_ns, 0), :end)
    WHERE session_id = :session
"""


def add_sessions(store: sqlite3.Connection, identities: Iterable[Identity]) -> None:
    store.executemany(
        "INSERT OR IGNORE INTO sessions (session_id, identity) VALUES (?, ?)",
        ((each.session_id, json.dumps(each.to_record())) for each in identities if each.segment == 1),
    )


def add_totals(store: sqlite3.Connection, spans: Iterable[Span]) -> None:
    """Count these spans. The caller passes each one once."""
    calls, tools, turns = [], [], []
    for span in spans:
        operation = span.operation
        if operation == names.CHAT:
            calls.append(_usage_row(span))
        elif operation == names.TOOL:
            tools.append(_tool_row(span))
        elif operation == names.TURN:
            turns.append({"session": span.session_id, "end": span.end_ns, "error": span.error_type})
    store.executemany(_ADD_USAGE, calls)
    store.executemany(_ADD_TOOL_USE, tools)
    store.executemany(_ADD_TURN, turns)


def _usage_row(span: Span) -> tuple[object, ...]:
    get = span.attributes.get
    cost = get(names.COST_USD)
    priced = isinstance(cost, int | float) and 0 <= cost < _IMPLAUSIBLE
    return (
        span.session_id,
        span.start_ns // clock.MINUTE,
        str(get(names.REQUEST_MODEL, "")),
        get(names.COST_STATUS) is not None,  # Hermes tries to price exactly the calls that it counts
        1,
        span.error_type is not None,
        _is_count(get(names.INPUT_TOKENS)),
        priced,
        *[count if _is_count(count := get(name)) else 0 for name in _TOKENS.values()],
        cost if priced else 0,
    )


def _is_count(value: object) -> bool:
    return isinstance(value, int) and 0 <= value < _IMPLAUSIBLE


def _tool_row(span: Span) -> tuple[object, ...]:
    get = span.attributes.get
    labels = (names.TOOL_NAME, names.TOOL_ACTION, names.SKILL_NAME, names.MEMORY_TARGET)
    return (span.session_id, *[str(get(name, "")) for name in labels], get(names.TOOL_CHANGED) is True)
