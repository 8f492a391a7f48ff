"""Bring a store of any released format up to the current one.

The caller holds one transaction around all the steps, so a kill leaves the old format whole.
"""

import json
import sqlite3
from collections.abc import Callable

from hermes_tracing.model.lineage import Identity, NewerFormatError
from hermes_tracing.store import schema, session_rows
from hermes_tracing.util.progress import Progress, in_batches


def migrate(store: sqlite3.Connection, version: int, progress: Progress) -> None:
    for step in _STEPS[version - 1 :]:
        step(store, progress)
    store.execute(f"PRAGMA user_version = {schema.VERSION}")


def _to_format_2(store: sqlite3.Connection, progress: Progress) -> None:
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
                "UPDATE sessions SET turns = ?, last_turn_ns = ?, last_turn_error = ? WHERE id = ?",
                (*turns, session_id),
            )
    schema.execute_all(
        store,
        f"""INSERT OR IGNORE INTO to_judge SELECT id FROM sessions;
        INSERT INTO usage SELECT *, 0 FROM old_usage;
        INSERT INTO tool_uses
            SELECT session_id, {schema.CountedBy.US}, tool, action, skill, memory, calls, changes
            FROM old_tool_uses;
        DROP TABLE old_sessions;
        DROP TABLE old_usage;
        DROP TABLE old_tool_uses""",
    )


def _identity(text: str) -> Identity | None:
    try:
        return Identity.from_record(json.loads(text))
    except (ValueError, LookupError, TypeError, NewerFormatError):
        return None


# The first step takes format 1 to format 2, and so on.
_STEPS: list[Callable[[sqlite3.Connection, Progress], None]] = [_to_format_2]
