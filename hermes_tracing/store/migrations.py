"""Bring a store of any released format up to the current one.

The caller holds one transaction around all the steps, so a kill leaves the old format whole.
"""

import json
from collections.abc import Callable
from contextlib import suppress

from hermes_tracing.model import names
from hermes_tracing.model.edits import Edit, edits_in, label
from hermes_tracing.model.lineage import Identity, NewerFormatError
from hermes_tracing.model.spend import TURN_PURPOSE
from hermes_tracing.store import schema
from hermes_tracing.store.schema import CountedBy, Store
from hermes_tracing.store.tables import kept_rows, run_rows, session_rows, skill_rows, totals
from hermes_tracing.util.progress import Progress, in_batches

_SPANS_AT_ONCE = 5000


def migrate(store: Store, spans: Store, version: int, progress: Progress) -> None:
    """``spans`` is the connection that has the spans, which is ``store`` unless that is a private copy."""
    for step in _STEPS[version - 1 :]:
        step(store, spans, progress)
    store.execute(f"PRAGMA user_version = {schema.VERSION}")


def _to_format_2(store: Store, spans: Store, progress: Progress) -> None:
    """Give sessions columns instead of a JSON text, and make room for those from Hermes's records.

    Version 0.1 may have checked the format just before this commits. Its next write then fails and rolls
    back, because ``sessions`` no longer has the columns that it names, and its journal waits for us.
    """
    for table in ("sessions", "usage", "tool_uses"):
        store.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    # When a later format changes these tables, this step needs its own copy of their present definition.
    schema.execute_all(store, schema.SESSION_TABLES)
    rowids = [rowid for (rowid,) in store.execute("SELECT rowid FROM old_sessions ORDER BY session_id")]
    for batch in in_batches(rowids, "Upgrading the store", progress):
        rows = store.execute(
            f"""SELECT identity, turns, last_turn_ns, last_turn_error, session_id FROM old_sessions
                WHERE rowid IN ({", ".join(map(str, batch))})"""
        ).fetchall()
        session_rows.publish(store, filter(None, (_identity(row[0]) for row in rows)))
        for _, *turns, session_id in rows:
            # If its identity is damaged here, the session's identity file fills in the rest later.
            store.execute("INSERT OR IGNORE INTO sessions (id) VALUES (?)", (session_id,))
            store.execute(
                """UPDATE sessions SET lacks_auxiliary_spans = TRUE, turns = ?, last_turn_ns = ?,
                   last_turn_error = ?
                   WHERE id = ?""",
                (*turns, session_id),
            )
    _copy_tool_calls(store, spans, progress)
    schema.execute_all(
        store,
        f"""INSERT OR IGNORE INTO to_judge (session_id) SELECT id FROM sessions;
        INSERT INTO usage (session_id, minute, model, purpose, person, counted_by, calls, failed_calls,
                           unbilled_calls, metered_calls, priced_calls, included_calls, input_tokens,
                           output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens, cost_usd,
                           unrecorded_sessions)
            SELECT session_id, minute, model, '{TURN_PURPOSE}', '', in_hermes_total, calls, failed_calls,
                   min(failed_calls, calls - metered_calls), metered_calls, priced_calls, 0, input_tokens,
                   output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens, cost_usd, 0
            FROM old_usage;
        INSERT INTO tool_uses (session_id, counted_by, tool, calls, failures)
            SELECT session_id, {CountedBy.US}, tool, sum(calls), (
                SELECT count(error) FROM tool_calls WHERE session_id = old.session_id AND tool = old.tool
            ) FROM old_tool_uses AS old GROUP BY session_id, tool;
        DROP TABLE old_sessions;
        DROP TABLE old_usage;
        DROP TABLE old_tool_uses""",
    )


def _copy_tool_calls(store: Store, spans: Store, progress: Progress) -> None:
    """Format 1 kept only counts, so each call's time comes from its span, as long as that has not expired."""
    first, last = spans.execute(
        "SELECT (SELECT min(seq) FROM spans), (SELECT max(seq) FROM spans)"
    ).fetchone()
    query = f"""SELECT session_id, start_ns, span_id, end_ns, CAST(attributes AS BLOB) FROM spans
                WHERE seq >= ? AND seq < ? AND name GLOB '{names.TOOL} *'"""
    for start in progress(range(first or 0, (last or 0) + 1, _SPANS_AT_ONCE), "Upgrading tool calls"):
        calls = []
        for session_id, start_ns, span_id, end_ns, text in spans.execute(
            query, (start, start + _SPANS_AT_ONCE)
        ):
            with suppress(ValueError):
                call = json.loads(text)
                if names.RECONSTRUCTED not in call:
                    tool = label(call.get(names.TOOL_NAME)) or ""
                    duration_ns, error = end_ns - start_ns, call.get(names.ERROR_TYPE)
                    calls.append(totals.ToolCallRow(session_id, start_ns, span_id, tool, duration_ns, error))
                    if edits := list(edits_in(call)):
                        totals.add_edits(store, session_id, CountedBy.US, end_ns, None, edits)
        store.executemany(totals.ADD_TOOL_CALL, calls)
    counts = """SELECT session_id, start_ns, tool, nullif(action, ''), nullif(skill, ''), nullif(memory,
                ''), changes
                FROM old_tool_uses LEFT JOIN sessions ON id = session_id WHERE changes"""
    for session_id, start_ns, tool, action, skill, memory, count in store.execute(counts).fetchall():
        edit = Edit(None, tool, action, skill, memory, True)
        with_span = sum(
            each._replace(call_id=None) == edit for each in totals.traced_edits(store, session_id)
        )
        totals.add_edits(store, session_id, CountedBy.US, start_ns, None, [edit] * (count - with_span))


def _identity(text: str) -> Identity | None:
    try:
        return Identity.from_record(json.loads(text))
    except (ValueError, LookupError, TypeError, NewerFormatError):
        return None


def _to_format_3(store: Store, spans: Store, progress: Progress) -> None:
    """Only adds tables and a column, so the step before it can use today's ``SESSION_TABLES``."""
    schema.execute_all(store, schema.KEPT_TABLES + run_rows.TABLES + skill_rows.TABLES)
    store.execute("INSERT INTO seen_rows (session_id, calls) SELECT id, 0 FROM sessions WHERE has_row")
    failed = store.execute("SELECT id FROM sessions WHERE failed_turns OR last_turn_error IS NOT NULL")
    for (session_id,) in progress(failed.fetchall(), "Upgrading failed turns"):
        kept_rows.add_failed_turns(store, spans, session_id)
    # So that the marks leave the store at once.
    store.execute("DELETE FROM notes WHERE name IN ('last_fold', 'last_sweep')")


# The first step takes format 1 to format 2, and so on.
_STEPS: list[Callable[[Store, Store, Progress], None]] = [_to_format_2, _to_format_3]
