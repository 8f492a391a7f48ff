"""Rows of the table ``spans``."""

import json
import sqlite3
from typing import NamedTuple

from hermes_tracing.model import names
from hermes_tracing.model.spans import Source, Span, SpanRef
from hermes_tracing.store.schema import Store


class DamagedRowError(sqlite3.DatabaseError):
    """Corruption inside a value, which SQLite itself does not notice."""

    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


class SpanRow(NamedTuple):
    seq: int
    trace_id: str
    span_id: str
    parent_span_id: str | None
    name: str
    start_ns: int
    end_ns: int
    attributes: bytes
    links: str | None
    source: int


SELECT = f"SELECT {', '.join(SpanRow._fields)} FROM spans".replace("attributes", "CAST(attributes AS BLOB)")


def spans_of_session(store: Store, session_id: str, operation: str = "") -> list[Span]:
    sources: dict[int, Source] = {}
    query = f"{SELECT} WHERE session_id = ? AND name GLOB ? ORDER BY start_ns, seq"
    return [
        span_in(store, SpanRow._make(row), sources)
        for row in store.execute(query, (session_id, f"{operation}*"))
    ]


def traced_turns(store: Store, session_id: str) -> list[Span]:
    turns = spans_of_session(store, session_id, names.TURN)
    return [turn for turn in turns if names.RECONSTRUCTED not in turn.attributes]


def span_in(store: Store, row: SpanRow, sources: dict[int, Source]) -> Span:
    """``sources`` keeps those that have been read, by id."""
    try:
        if row.source not in sources:
            (body,) = store.execute("SELECT body FROM sources WHERE id = ?", (row.source,)).fetchone()
            sources[row.source] = Source(*json.loads(body))
        return Span(
            row.trace_id,
            row.span_id,
            row.parent_span_id,
            row.name,
            row.start_ns,
            row.end_ns,
            json.loads(row.attributes.decode()),
            sources[row.source],
            [SpanRef(*link) for link in json.loads(row.links)] if row.links else [],
        )
    except (ValueError, TypeError) as error:
        raise DamagedRowError("a span's row is damaged") from error
