"""What is kept of each session after its spans have expired: its turns, spend, tool calls and edits."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from hermes_tracing.model import local_names, names
from hermes_tracing.model.edits import Edit, edits_in, label
from hermes_tracing.model.spans import Span
from hermes_tracing.model.spend import STORED_FIELDS, TURN_PURPOSE, Spend
from hermes_tracing.model.values import Attributes
from hermes_tracing.store.schema import CountedBy, Store
from hermes_tracing.util import clock
from hermes_tracing.version import FIRST_RELEASE

UNKNOWN_MINUTE = -1

_TOKENS = (
    names.INPUT_TOKENS,
    names.OUTPUT_TOKENS,
    names.CACHE_READ_TOKENS,
    names.CACHE_WRITE_TOKENS,
    names.REASONING_TOKENS,
)
# After these errors the provider may have done the work, and billed it, without telling us how much.
_CUT_SHORT = (
    names.INTERRUPTED,
    names.PROCESS_ENDED,
    names.INVALID_RESPONSE,
    "APITimeoutError",
    "ReadTimeout",
)
# The span keeps what the provider said, but a figure above this would overflow every sum that includes it.
_IMPLAUSIBLE = 10**12
_ADD_USAGE = f"""
    INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?{", ?" * len(STORED_FIELDS)})
    ON CONFLICT (session_id, minute, model, purpose, person, counted_by)
    DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in STORED_FIELDS)}
"""
_ADD_TOOL_USE = """
    INSERT INTO tool_uses VALUES (?, ?, ?, 1, ?)
    ON CONFLICT (session_id, counted_by, tool)
    DO UPDATE SET calls = calls + 1, failures = failures + excluded.failures
"""
_ADD_EDIT = "INSERT INTO edits VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
# A turn from the future was stored while the clock ran ahead, and must not outrank the turns after it.
_ADD_TURN = """
    UPDATE sessions SET
        turns = turns + 1,
        failed_turns = failed_turns + (:error IS NOT NULL AND :error NOT IN (:interrupted, :process_ended)),
        lacks_auxiliary_spans = lacks_auxiliary_spans OR :is_first_release,
        last_turn_error = CASE WHEN last_turn_ns BETWEEN :end + 1 AND :now THEN last_turn_error
        ELSE :error END,
        last_turn_ns = CASE WHEN last_turn_ns BETWEEN :end + 1 AND :now THEN last_turn_ns ELSE :end END
    WHERE id = :session
"""


class Charge(NamedTuple):
    time_ns: int | None
    model: str | None
    purpose: str
    spend: Spend


def add_spans(store: Store, spans: Sequence[Span]) -> None:
    """Count these spans. The caller passes each one once, after it has stored them and the open ones."""
    turns = _Turns(store, spans)
    calls, tools = [], []
    for span in spans:
        operation = span.operation
        if operation == names.CHAT:
            calls.append(_usage_row(span, turns.around(span)))
        elif operation == names.TOOL:
            tool = label(span.attributes.get(names.TOOL_NAME)) or ""
            tools.append(
                (
                    span.session_id,
                    span.start_ns,
                    span.span_id,
                    tool,
                    span.end_ns - span.start_ns,
                    span.error_type,
                )
            )
            if edits := list(edits_in(span.attributes)):
                add_edits(
                    store, span.session_id, CountedBy.US, span.end_ns, _person(turns.around(span)), edits
                )
        elif operation == names.TURN:
            _add_turn(store, span)
    store.executemany(_ADD_USAGE, calls)
    store.executemany("INSERT OR IGNORE INTO tool_calls VALUES (?, ?, ?, ?, ?, ?)", tools)
    store.executemany(_ADD_TOOL_USE, ((row[0], CountedBy.US, row[3], row[5] is not None) for row in tools))


def charges_by_span(store: Store, spans: Sequence[Span]) -> dict[str, Charge]:
    """What ``add_spans`` counts for each of the model calls among these."""
    turns = _Turns(store, spans)
    rows = ((span, _usage_row(span, turns.around(span))) for span in spans if span.operation == names.CHAT)
    return {span.span_id: Charge(span.start_ns, row[2], row[3], Spend(*row[6:])) for span, row in rows}


def has_traced_work(store: Store, session_id: str) -> bool:
    query = """SELECT 1 FROM sessions WHERE id = :id AND turns
               UNION ALL SELECT 1 FROM usage WHERE session_id = :id AND counted_by != :hermes"""
    return bool(store.execute(query, {"id": session_id, "hermes": CountedBy.HERMES}).fetchone())


def add_edits(
    store: Store,
    session_id: str,
    by: CountedBy,
    time_ns: int | None,
    person: str | None,
    edits: Iterable[Edit],
) -> None:
    store.executemany(_ADD_EDIT, ((session_id, by, time_ns, person, *edit) for edit in edits))


def traced_edits(store: Store, session_id: str) -> list[Edit]:
    query = f"SELECT {', '.join(Edit._fields)} FROM edits WHERE session_id = ? AND counted_by != ?"
    return list(map(Edit._make, store.execute(query, (session_id, CountedBy.HERMES))))


def traced_charges(store: Store, session_id: str) -> list[tuple[CountedBy, Charge]]:
    """By model and purpose, each at the time of its last call."""
    query = f"""SELECT counted_by, max(minute), model, purpose,
                {", ".join(f"sum({n})" for n in STORED_FIELDS)}
                FROM usage WHERE session_id = ? AND counted_by != ? GROUP BY counted_by, model, purpose"""
    return [
        (CountedBy(by), Charge(minute * clock.MINUTE, model, purpose, Spend(*sums)))
        for by, minute, model, purpose, *sums in store.execute(query, (session_id, CountedBy.HERMES))
    ]


def forget_untraced(store: Store, session_id: str) -> None:
    for table in ("usage", "tool_uses", "edits"):
        store.execute(
            f"DELETE FROM {table} WHERE session_id = ? AND counted_by = ?", (session_id, CountedBy.HERMES)
        )


def add_untraced_charge(store: Store, session_id: str, charge: Charge) -> None:
    minute = UNKNOWN_MINUTE if charge.time_ns is None else charge.time_ns // clock.MINUTE
    key = (session_id, minute, charge.model or "", charge.purpose, "", CountedBy.HERMES)
    store.execute(_ADD_USAGE, (*key, *charge.spend[: len(STORED_FIELDS)]))


def add_untraced_tool_calls(store: Store, session_id: str, calls: Iterable[Attributes]) -> None:
    rows = ((label(call[names.TOOL_NAME]) or "", bool(call.get(names.ERROR_TYPE))) for call in calls)
    store.executemany(_ADD_TOOL_USE, ((session_id, CountedBy.HERMES, *row) for row in rows))


class _Turns:
    """Finds the turn that a call belongs to, which may be open, just finished, or stored long ago."""

    def __init__(self, store: Store, spans: Sequence[Span]) -> None:
        self._store = store
        self._known = {span.span_id: (span.parent_span_id, span.attributes) for span in spans}

    def around(self, call: Span) -> Attributes:
        span_id = call.parent_span_id
        for _ in range(3):  # a call may be inside a tool call or a compression
            if span_id is None:
                break
            if span_id not in self._known:
                self._known[span_id] = self._look_up(span_id)
            span_id, attributes = self._known[span_id]
            if attributes.get(names.OPERATION) == names.TURN:
                return attributes
        return {}

    def _look_up(self, span_id: str) -> tuple[str | None, Attributes]:
        for (record,) in self._store.execute(
            "SELECT record FROM open_spans WHERE span_id = ?", (span_id,)
        ).fetchall():
            start = json.loads(record)
            return start[4], start[7]
        query = "SELECT parent_span_id, attributes FROM spans WHERE span_id = ?"
        for parent_span_id, attributes in self._store.execute(query, (span_id,)).fetchall():
            with suppress(ValueError):
                return parent_span_id, json.loads(attributes)
        return None, {}


def _person(turn: Mapping[str, object]) -> str | None:
    return label(turn.get(local_names.SENDER_ID))


def _add_turn(store: Store, span: Span) -> None:
    facts = {
        "session": span.session_id,
        "end": span.end_ns,
        "error": span.error_type,
        "now": clock.now_ns() + clock.MINUTE,
    }
    errors = {"interrupted": names.INTERRUPTED, "process_ended": names.PROCESS_ENDED}
    # A turn may be collected before its session's lineage is final.
    store.execute("INSERT OR IGNORE INTO sessions (id) VALUES (?)", (span.session_id,))
    # The first release made no spans for auxiliary calls, so those are taken from Hermes's records.
    store.execute(_ADD_TURN, facts | errors | {"is_first_release": span.source.version == FIRST_RELEASE})
    if (person := _person(span.attributes)) and (name := label(span.attributes.get(local_names.SENDER_NAME))):
        store.execute("REPLACE INTO people VALUES (?, ?)", (person, name))


def _usage_row(span: Span, turn: Attributes) -> tuple[Any, ...]:
    get = span.attributes.get
    cost, status, error = get(names.COST_USD), get(names.COST_STATUS), span.error_type
    priced = isinstance(cost, int | float) and 0 <= cost < _IMPLAUSIBLE
    metered = _is_count(get(names.INPUT_TOKENS))
    is_side_question = turn.get(names.TURN_CAUSE) == names.SIDE_QUESTION
    return (
        span.session_id,
        span.start_ns // clock.MINUTE,
        str(get(names.REQUEST_MODEL, "")),
        label(get(names.CALL_PURPOSE)) or (names.SIDE_QUESTION if is_side_question else TURN_PURPOSE),
        _person(turn) or "",
        # Hermes tries to price exactly the calls that it counts.
        CountedBy.US if status is None or get(local_names.NOT_IN_HERMES_TOTAL) else CountedBy.BOTH,
        1,
        error is not None,
        error is not None and error not in _CUT_SHORT and not metered,
        metered,
        priced,
        priced and status == "included",
        *[count if _is_count(count := get(name)) else 0 for name in _TOKENS],
        cost if priced else 0,
        0,
    )


def _is_count(value: object) -> bool:
    return isinstance(value, int) and 0 <= value < _IMPLAUSIBLE
