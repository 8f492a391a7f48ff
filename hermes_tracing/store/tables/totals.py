"""What is kept of each session after its spans have expired: its turns, spend, tool calls and edits."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from hermes_tracing.model import local_names, names
from hermes_tracing.model.edits import Edit, edits_in, label
from hermes_tracing.model.outcome import Outcome
from hermes_tracing.model.pricing import spend_of
from hermes_tracing.model.spans import Span, SpanStart
from hermes_tracing.model.spend import STORED_FIELDS, TURN_PURPOSE, Spend
from hermes_tracing.model.values import Attributes
from hermes_tracing.quirks import quirks_of
from hermes_tracing.store.schema import UNKNOWN_MINUTE, CountedBy, Store, insert
from hermes_tracing.store.tables import kept_rows, skill_rows
from hermes_tracing.util import clock


class Charge(NamedTuple):
    time_ns: int | None
    model: str | None
    purpose: str
    spend: Spend
    counted_by: CountedBy = CountedBy.HERMES
    person: str | None = None


class ToolCallRow(NamedTuple):
    session_id: str
    start_ns: int
    span_id: str
    tool: str
    duration_ns: int
    error: str | None


ADD_TOOL_CALL = insert("tool_calls", ToolCallRow._fields, "INSERT OR IGNORE")
_USAGE_KEY = ("session_id", "minute", "model", "purpose", "person", "counted_by")
_ADD_USAGE = f"""
    {insert("usage", _USAGE_KEY + STORED_FIELDS)} ON CONFLICT ({", ".join(_USAGE_KEY)})
    DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in STORED_FIELDS)}
"""
_ADD_TOOL_USE = """
    INSERT INTO tool_uses (session_id, counted_by, tool, calls, failures) VALUES (?, ?, ?, 1, ?)
    ON CONFLICT (session_id, counted_by, tool)
    DO UPDATE SET calls = calls + 1, failures = failures + excluded.failures
"""
_ADD_EDIT = insert("edits", ("session_id", "counted_by", "at_ns", "person", *Edit._fields))
# A turn from the future was stored while the clock ran ahead, and must not outrank the turns after it.
_ADD_TURN = """
    UPDATE sessions SET
        turns = turns + 1,
        failed_turns = failed_turns + :has_failed,
        lacks_auxiliary_spans = lacks_auxiliary_spans OR :lacks_auxiliary_spans,
        last_turn_error = CASE WHEN last_turn_ns BETWEEN :end + 1 AND :now THEN last_turn_error
        ELSE :error END,
        last_turn_ns = CASE WHEN last_turn_ns BETWEEN :end + 1 AND :now THEN last_turn_ns ELSE :end END
    WHERE id = :session
"""


def add_spans(store: Store, spans: Sequence[Span]) -> dict[str, Charge]:
    """Count these spans, and return the model calls' charges by span id.

    The caller passes each span once, after it has stored them and the open ones. A session's may repeat.
    """
    turns = _Turns(store, spans)
    charges, tools = {}, []
    for span in spans:
        session_id, operation = span.session_id, span.operation
        if operation == names.CHAT:
            charges[span.span_id] = _charge_for(span, turns.around(span))
            add_charge(store, session_id, charges[span.span_id])
        elif operation == names.TOOL:
            tool, duration_ns = label(span.attributes.get(names.TOOL_NAME)) or "", span.end_ns - span.start_ns
            tools.append(
                ToolCallRow(session_id, span.start_ns, span.span_id, tool, duration_ns, span.error_type)
            )
            if edits := list(edits_in(span.attributes)):
                add_edits(store, session_id, CountedBy.US, span.end_ns, _person(turns.around(span)), edits)
        elif operation == names.TURN:
            _add_turn(store, span)
            if _is_failed_turn(span):
                kept_rows.add_failed_turns(store, store, session_id, span.start_ns)
    store.executemany(ADD_TOOL_CALL, tools)
    uses = ((call.session_id, CountedBy.US, call.tool, call.error is not None) for call in tools)
    store.executemany(_ADD_TOOL_USE, uses)
    skill_rows.add_spans(store, spans, charges, turns.find)
    return charges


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


def traced_charges(store: Store, session_id: str) -> list[Charge]:
    """By model and purpose, each at the time of its last call."""
    query = f"""SELECT counted_by, max(minute), model, purpose,
                {", ".join(f"sum({n})" for n in STORED_FIELDS)}
                FROM usage WHERE session_id = ? AND counted_by != ? GROUP BY counted_by, model, purpose"""
    return [
        Charge(minute * clock.MINUTE, model, purpose, Spend(*sums), CountedBy(by))
        for by, minute, model, purpose, *sums in store.execute(query, (session_id, CountedBy.HERMES))
    ]


def drop_untraced_spend(store: Store, session_id: str) -> None:
    store.execute("DELETE FROM usage WHERE session_id = ? AND counted_by = ?", (session_id, CountedBy.HERMES))


def drop_untraced_tool_calls(store: Store, session_id: str) -> None:
    for table in ("tool_uses", "edits"):
        store.execute(
            f"DELETE FROM {table} WHERE session_id = ? AND counted_by = ?", (session_id, CountedBy.HERMES)
        )


def has_untraced_tool_calls(store: Store, session_id: str) -> bool:
    query = "SELECT 1 FROM tool_uses WHERE session_id = ? AND counted_by = ?"
    return bool(store.execute(query, (session_id, CountedBy.HERMES)).fetchone())


def has_spend_or_edits(store: Store, session_id: str) -> bool:
    query = """SELECT 1 FROM usage WHERE session_id = :id AND calls
               UNION ALL SELECT 1 FROM edits WHERE session_id = :id"""
    return bool(store.execute(query, {"id": session_id}).fetchone())


def add_charge(store: Store, session_id: str, charge: Charge) -> None:
    minute = UNKNOWN_MINUTE if charge.time_ns is None else charge.time_ns // clock.MINUTE
    key = (session_id, minute, charge.model or "", charge.purpose, charge.person or "", charge.counted_by)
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
        return self.find(call.parent_span_id)[1]

    def find(self, span_id: str | None) -> tuple[str | None, Attributes]:
        """The id and attributes of the turn that this span is, or is inside."""
        for _ in range(3):  # a call may be inside a tool call or a compression
            if span_id is None:
                break
            if span_id not in self._known:
                self._known[span_id] = self._look_up(span_id)
            parent_span_id, attributes = self._known[span_id]
            if attributes.get(names.OPERATION) == names.TURN:
                return span_id, attributes
            span_id = parent_span_id
        return None, {}

    def _look_up(self, span_id: str) -> tuple[str | None, Attributes]:
        for (record,) in self._store.execute(
            "SELECT record FROM open_spans WHERE span_id = ?", (span_id,)
        ).fetchall():
            start = SpanStart(*json.loads(record))
            return start.parent_span_id, start.attributes
        query = "SELECT parent_span_id, attributes FROM spans WHERE span_id = ?"
        for parent_span_id, attributes in self._store.execute(query, (span_id,)).fetchall():
            with suppress(ValueError):
                return parent_span_id, json.loads(attributes)
        return None, {}


def _person(turn: Mapping[str, object]) -> str | None:
    return label(turn.get(local_names.SENDER_ID))


def _is_failed_turn(span: Span) -> bool:
    return span.operation == names.TURN and Outcome.of(span.error_type) is Outcome.FAILED


def _add_turn(store: Store, span: Span) -> None:
    facts = {
        "session": span.session_id,
        "end": span.end_ns,
        "error": span.error_type,
        "now": clock.now_ns() + clock.MINUTE,
        "has_failed": _is_failed_turn(span),
        "lacks_auxiliary_spans": quirks_of(span.source.version).lacks_auxiliary_spans,
    }
    # A turn may be collected before its session's lineage is final.
    store.execute("INSERT OR IGNORE INTO sessions (id) VALUES (?)", (span.session_id,))
    store.execute(_ADD_TURN, facts)
    if (person := _person(span.attributes)) and (name := label(span.attributes.get(local_names.SENDER_NAME))):
        store.execute("REPLACE INTO people (id, name) VALUES (?, ?)", (person, name))


def _charge_for(call: Span, turn: Attributes) -> Charge:
    get = call.attributes.get
    is_side_question = turn.get(names.TURN_CAUSE) == names.SIDE_QUESTION
    # Hermes tries to price exactly the calls that it counts.
    is_only_ours = get(names.COST_STATUS) is None or get(local_names.NOT_IN_HERMES_TOTAL)
    return Charge(
        time_ns=call.start_ns,
        model=str(get(names.REQUEST_MODEL, "")),
        purpose=label(get(names.CALL_PURPOSE)) or (names.SIDE_QUESTION if is_side_question else TURN_PURPOSE),
        spend=spend_of(call.attributes),
        counted_by=CountedBy.US if is_only_ours else CountedBy.BOTH,
        person=_person(call.attributes) or _person(turn),
    )
