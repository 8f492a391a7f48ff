"""What must outlive both a session's spans and Hermes's records of it."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from hermes_tracing.model import names
from hermes_tracing.model.outcome import Outcome
from hermes_tracing.store.schema import Store, insert


class SeenRow(NamedTuple):
    """A session's row in state.db, as we last saw it."""

    started_at: float | None
    calls: int | None
    """``None`` if its spend was never read."""


def seen_row(store: Store, session_id: str | None) -> SeenRow | None:
    query = "SELECT started_at, calls FROM seen_rows WHERE session_id = ?"
    found = store.execute(query, (session_id,)).fetchone()
    return SeenRow._make(found) if found else None


def note_read(store: Store, session_id: str, row: SeenRow) -> None:
    store.execute(
        "REPLACE INTO seen_rows (session_id, started_at, calls) VALUES (?, ?, ?)", (session_id, *row)
    )


def note_seen(store: Store, session_ids: Iterable[str]) -> None:
    store.executemany(
        "INSERT OR IGNORE INTO seen_rows (session_id) VALUES (?)", ((each,) for each in session_ids)
    )


def name_starter(store: Store, person: str, name: str, start_ns: int | None) -> None:
    """A name from state.db gives way to one from a later session, or from a traced turn."""
    is_outranked = store.execute(
        """SELECT 1 FROM sessions WHERE recorded_person = :id AND start_ns > :start
           UNION ALL SELECT 1 FROM usage WHERE person = :id AND person != '' LIMIT 1""",
        {"id": person, "start": start_ns or 0},
    ).fetchone()
    verb = "INSERT OR IGNORE" if is_outranked else "REPLACE"
    store.execute(f"{verb} INTO people (id, name) VALUES (?, ?)", (person, name))


def add_failed_turns(store: Store, spans: Store, session_id: str, since_ns: int = 0) -> None:
    """Keep why this session's turns failed. ``spans`` is the connection that has its spans."""
    query = f"""SELECT span_id, parent_span_id, name, end_ns, CAST(attributes AS BLOB) FROM spans
                WHERE session_id = ? AND start_ns >= ?
                AND (name GLOB '{names.TURN}*' OR name GLOB '{names.CHAT}*')
                ORDER BY start_ns, seq"""
    turns, last_errors = [], {}
    for span_id, parent_span_id, name, end_ns, text in spans.execute(
        query, (session_id, since_ns)
    ).fetchall():
        with suppress(ValueError):
            attributes = json.loads(text)
            error = str(attributes[names.ERROR_TYPE]) if names.ERROR_TYPE in attributes else None
            if name.startswith(names.TURN):
                turns += [(end_ns, span_id, error)] if Outcome.of(error) is Outcome.FAILED else []
            elif names.CALL_PURPOSE not in attributes:
                last_errors[parent_span_id] = error
    store.executemany(
        insert("failed_turns", ("session_id", "at_ns", "span_id", "error_type", "cause"), "INSERT OR IGNORE"),
        (
            (
                session_id,
                end_ns,
                span_id,
                error,
                last_errors.get(span_id) if error == names.TURN_FAILED else None,
            )
            for end_ns, span_id, error in turns
        ),
    )
