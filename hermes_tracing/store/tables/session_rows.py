"""Rows of the table ``sessions``, and the queues of sessions whose rows are out of date."""

import sqlite3
from collections.abc import Iterable, Mapping
from enum import StrEnum

from hermes_tracing.model import names
from hermes_tracing.model.lineage import UNKNOWN, Identity, Lineage, Provenance, SessionType
from hermes_tracing.model.values import clean_text
from hermes_tracing.store.schema import Store

Columns = Mapping[str, object]

_TYPES: dict[str, SessionType] = {kind.value: kind for kind in SessionType}
_DETAILS = {
    "trigger": names.TRIGGER,
    "platform": names.PLATFORM,
    "cron_job": names.CRON_JOB,
    "review_kind": names.REVIEW_KIND,
    "scheduled_by": names.SCHEDULED_BY,
    "kanban_task": names.KANBAN_TASK,
}


class Queue(StrEnum):
    TO_JUDGE = "to_judge"
    """Its spans or Hermes's records of it have changed."""
    TO_PLACE = "to_place"
    """What it inherits from its parent may have changed."""


def rows(store: Store, query: str, parameters: Iterable[object] | Columns = ()) -> sqlite3.Cursor:
    """Run a query whose rows can be read by column name."""
    cursor = store.cursor()
    cursor.row_factory = sqlite3.Row
    return cursor.execute(query, parameters if isinstance(parameters, Mapping) else tuple(parameters))


def read(store: Store, session_id: str | None) -> sqlite3.Row | None:
    row: sqlite3.Row | None = rows(store, "SELECT * FROM sessions WHERE id = ?", [session_id]).fetchone()
    return row


def write(store: Store, session_id: str, columns: Columns, only_if: str = "TRUE") -> bool:
    """Add the session if it is new, and set these columns. False if its row fails ``only_if``."""
    updates = ", ".join(f"{name} = excluded.{name}" for name in columns)
    statement = f"""INSERT INTO sessions (id, {", ".join(columns)}) VALUES (?{", ?" * len(columns)})
                    ON CONFLICT (id) DO UPDATE SET {updates} WHERE {only_if}"""
    return store.execute(statement, (session_id, *columns.values())).rowcount > 0


def delete(store: Store, session_id: str) -> None:
    store.execute("DELETE FROM sessions WHERE id = ?", (session_id,))


def publish(store: Store, identities: Iterable[Identity]) -> None:
    """Make these sessions' lineage final. The first identity that a session gets is the one that stays."""
    for identity in identities:
        if identity.segment != 1:
            continue
        columns = lineage_columns(identity.lineage) | {
            "is_published": True,
            "claim": None,
            "claimed_parent_id": identity.parent_id,
            **{column: _label(identity.details.get(name)) for column, name in _DETAILS.items()},
            "start_ns": identity.start_ns,
            "trace_id": identity.trace_id,
            "span_id": identity.span_id,
            "service_name": _label(identity.source.resource_for(identity.type).get("service.name")),
            "family_id": None,  # so that its children inherit from it again
        }
        if write(store, identity.session_id, columns, only_if="NOT is_published"):
            enqueue(store, Queue.TO_JUDGE, [identity.session_id])


def withdraw(store: Store, session_id: str) -> None:
    """Make room for a corrected identity, and drop the spans that were reconstructed under the wrong one."""
    store.execute("UPDATE sessions SET is_published = FALSE WHERE id = ?", (session_id,))
    for table in ("spans", "reconstructed"):
        store.execute(f"DELETE FROM {table} WHERE session_id = ?", (session_id,))


def children(store: Store, session_id: str) -> list[str]:
    query = "SELECT id FROM sessions WHERE claimed_parent_id = ?"
    return [child for (child,) in store.execute(query, (session_id,))]


def _label(value: object) -> str | None:
    return clean_text(value) if isinstance(value, str) else None


def lineage_columns(lineage: Lineage) -> dict[str, object]:
    return {
        "type": lineage.type_name,
        "origin": lineage.origin_name,
        "parent_id": lineage.parent_id,
        "root_id": lineage.root_id,
        "trigger": lineage.trigger,
        "provenance": lineage.provenance.value,
        "evidence": lineage.evidence,
        "candidates": " ".join(lineage.candidates),
    }


def lineage_in(row: sqlite3.Row) -> Lineage:
    return Lineage(
        _TYPES.get(row["type"]),
        row["parent_id"],
        row["evidence"],
        row["trigger"],
        tuple(_TYPES[name] for name in (row["candidates"] or "").split()),
        Provenance(row["provenance"]),
        row["root_id"],
        _TYPES.get(row["origin"] or UNKNOWN),
    )


def is_traced(store: Store, session_id: str) -> bool:
    """Whether this home traced the session from its start."""
    query = "SELECT 1 FROM sessions WHERE id = ? AND is_published AND provenance = ?"
    return bool(store.execute(query, (session_id, Provenance.TRACED.value)).fetchone())


def cron_job_of(store: Store, session_id: str) -> str | None:
    row = store.execute("SELECT cron_job FROM sessions WHERE id = ?", (session_id,)).fetchone()
    return row[0] if row else None


def is_running(store: Store, session_id: str) -> bool:
    return bool(store.execute("SELECT 1 FROM open_spans WHERE session_id = ?", (session_id,)).fetchone())


def has_traced_turn_span(store: Store, session_id: str) -> bool:
    query = "SELECT 1 FROM spans WHERE session_id = ? AND name LIKE ? AND NOT instr(attributes, ?)"
    return bool(store.execute(query, (session_id, f"{names.TURN} %", names.RECONSTRUCTED)).fetchone())


def untraced(store: Store) -> list[str]:
    """The sessions whose lineage comes from Hermes's records, oldest first."""
    query = "SELECT id FROM sessions WHERE provenance != ? ORDER BY start_ns, id"
    return [session_id for (session_id,) in store.execute(query, (Provenance.TRACED.value,))]


def traced_reviews(store: Store, session_id: str) -> list[str]:
    query = "SELECT id FROM sessions WHERE claimed_parent_id = ? AND type = ? AND provenance = ?"
    return [
        each
        for (each,) in store.execute(
            query, (session_id, SessionType.REVIEW_AGENT.value, Provenance.TRACED.value)
        )
    ]


def with_unread_tools(store: Store, active_since_ns: int | None = None) -> list[str]:
    recent = "" if active_since_ns is None else f"AND active_ns >= {active_since_ns}"
    return [each for (each,) in store.execute(f"SELECT id FROM sessions WHERE tools_unread {recent}")]


def enqueue(store: Store, queue: Queue, session_ids: Iterable[str]) -> None:
    store.executemany(
        f"INSERT OR IGNORE INTO {queue} (session_id) VALUES (?)", ((each,) for each in session_ids)
    )


def enqueue_children(store: Store, queue: Queue, session_id: str) -> None:
    store.execute(
        f"INSERT OR IGNORE INTO {queue} (session_id) SELECT id FROM sessions WHERE claimed_parent_id = ?",
        (session_id,),
    )


def enqueue_all(store: Store) -> None:
    store.execute("INSERT OR IGNORE INTO to_judge (session_id) SELECT id FROM sessions")


def queued(store: Store, queue: Queue) -> list[str]:
    return [session_id for (session_id,) in store.execute(f"SELECT session_id FROM {queue}")]


def dequeue(store: Store, queue: Queue, session_id: str) -> bool:
    """False if the session was not waiting, for instance because another command has dealt with it."""
    return store.execute(f"DELETE FROM {queue} WHERE session_id = ?", (session_id,)).rowcount > 0


def has_reconstructed_spans(store: Store, session_id: str) -> bool:
    return bool(store.execute("SELECT 1 FROM reconstructed WHERE session_id = ?", (session_id,)).fetchone())


def mark_reconstructed(store: Store, session_id: str) -> bool:
    """False if it already was."""
    return (
        store.execute("INSERT OR IGNORE INTO reconstructed (session_id) VALUES (?)", (session_id,)).rowcount
        > 0
    )
