"""What the store remembers of the trajectory files."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from hermes_tracing.store.schema import Store


class FileState(IntEnum):
    UNUSABLE = 0
    UNSTAMPED = 1
    BACKFILLED_HEAD_ONLY = 2
    """Stamped by `backfill` and not read whole, so it cannot be compared with other files yet."""
    STAMPED = 3


class FileRow(NamedTuple):
    version: str
    state: int
    facts: str
    """JSON, or why the file is unusable."""


def read(store: Store, name: bytes) -> FileRow | None:
    found = store.execute("SELECT version, state, facts FROM files WHERE id = ?", (name,)).fetchone()
    return FileRow._make(found) if found else None


def files_in_state(store: Store, state: FileState, limit: int = -1) -> list[bytes]:
    return [name for (name,) in store.execute("SELECT id FROM files WHERE state = ? LIMIT ?", (state, limit))]


def with_key(store: Store, key: str, active_at: str | None, without_row: bool) -> Iterable[bytes]:
    """Oldest first. With ``active_at``, only the files whose sessions were running at that time."""
    query = "SELECT file FROM file_keys WHERE key = :key"
    if active_at:
        query += " AND born <= :at AND updated >= :at"
    if without_row:
        query += " AND session_id NOT IN (SELECT id FROM hermes_rows)"
    return (name for (name,) in store.execute(f"{query} ORDER BY born", {"key": key, "at": active_at}))


def sessions_born_by(store: Store, key: str, time: str) -> Iterable[str]:
    query = "SELECT session_id FROM file_keys WHERE key = ? AND born <= ?"
    return (each for (each,) in store.execute(query, (key, time)))
