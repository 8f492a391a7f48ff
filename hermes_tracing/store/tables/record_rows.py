"""What the store remembers of Hermes's records: the rows of state.db and the trajectory files."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from hermes_tracing.store.reading.files import FileState
from hermes_tracing.store.schema import Store, insert


class Table(StrEnum):
    ROWS = "hermes_rows"
    FILES = "files"


class FileKey(NamedTuple):
    key: str
    born: str
    """An ISO time. Empty if the key needs none."""
    file: bytes
    updated: str
    """An ISO time too, except in the one key that lists the digests of a row's turns."""
    session_id: str


def count(store: Store, table: Table) -> int:
    return int(store.execute(f"SELECT count(*) FROM {table}").fetchone()[0])


def ids(store: Store, table: Table) -> list[Any]:
    return [key for (key,) in store.execute(f"SELECT id FROM {table}")]


def versions(store: Store, table: Table, keys: Sequence[Any]) -> dict[Any, str]:
    return dict(store.execute(f"SELECT id, version FROM {table} WHERE id IN ({_marks(keys)})", keys))


def last_changed(store: Store, table: Table, limit: int) -> list[Any]:
    return [key for (key,) in store.execute(f"SELECT id FROM {table} ORDER BY rowid DESC LIMIT ?", (limit,))]


def slice_after(store: Store, table: Table, rowid: int, limit: int) -> list[tuple[int, Any]]:
    query = f"SELECT rowid, id FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT ?"
    return store.execute(query, (rowid, limit)).fetchall()


def remove(store: Store, table: Table, key: object) -> None:
    store.execute(f"DELETE FROM {table} WHERE id = ?", (key,))


def forget_all(store: Store) -> None:
    for table in (*Table, "file_keys"):
        store.execute(f"DELETE FROM {table}")


def put_row(store: Store, session_id: str, version: str, parent_id: str | None) -> None:
    store.execute(
        "REPLACE INTO hermes_rows (id, version, parent_id) VALUES (?, ?, ?)", (session_id, version, parent_id)
    )


def untraced_children(store: Store, session_id: str) -> list[str]:
    """The children whose lineage or tool calls depend on this session's records."""
    query = """
        SELECT id FROM hermes_rows WHERE parent_id = :id
            AND NOT EXISTS (SELECT 1 FROM sessions WHERE id = hermes_rows.id AND provenance = 'traced')
        UNION SELECT id FROM sessions WHERE claimed_parent_id = :id AND provenance IS NOT 'traced'
    """
    return [child for (child,) in store.execute(query, {"id": session_id})]


def put_file(store: Store, name: bytes, version: str, state: FileState, facts: str) -> None:
    store.execute(
        "REPLACE INTO files (id, version, state, facts) VALUES (?, ?, ?, ?)", (name, version, state, facts)
    )


def add_keys(store: Store, keys: Iterable[FileKey]) -> None:
    store.executemany(insert("file_keys", FileKey._fields, "REPLACE"), keys)


def remove_keys(store: Store, keys: Iterable[FileKey]) -> None:
    store.executemany(
        "DELETE FROM file_keys WHERE key = ? AND born = ? AND file = ?",
        ((each.key, each.born, each.file) for each in keys),
    )


def sessions_with_key(store: Store, key: str) -> list[str]:
    return [each for (each,) in store.execute("SELECT session_id FROM file_keys WHERE key = ?", (key,))]


def last_born(store: Store, key: str) -> str | None:
    born: str | None = store.execute("SELECT max(born) FROM file_keys WHERE key = ?", (key,)).fetchone()[0]
    return born


def updated_of(store: Store, key: str) -> str:
    """The ``updated`` column of a key that has at most one entry. Empty if it has none."""
    row = store.execute("SELECT updated FROM file_keys WHERE key = ?", (key,)).fetchone()
    return str(row[0]) if row else ""


def _marks(values: Sequence[Any]) -> str:
    return ", ".join("?" * len(values))
