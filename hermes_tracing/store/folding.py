"""Fold the small files of idle sessions into the store, so that they do not pile up for ever.

An agent cannot wait for SQLite, so it writes a session's identity and the mark of its trajectory file as
files of their own. They take a disk block and an inode each.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from hermes_tracing.quirks import quirks_of
from hermes_tracing.store.database import read_note, transaction, write_note
from hermes_tracing.store.identities import SHARDS, Identities
from hermes_tracing.store.schema import Store
from hermes_tracing.store.tables import journal_rows, session_rows
from hermes_tracing.util.folder import Folder
from hermes_tracing.util.progress import Progress, in_batches, silently

_IDLE_SECONDS = 86_400
_LAST_FOLD = "last_fold"


def fold_if_due(folder: Folder, store: Store, progress: Progress = silently) -> None:
    is_due = abs(time.time() - read_note(store, _LAST_FOLD, 0)) > _IDLE_SECONDS
    writers = map(quirks_of, journal_rows.writer_versions(store))
    if not is_due or any(each.misses_archived_identities for each in writers):
        return
    identities = Identities(folder)
    for shard in progress(SHARDS, "Archiving identities"):
        if idle := identities.read(filter(_is_idle, identities.files_in(shard))):
            with transaction(store):
                session_rows.publish(store, idle.values())
            identities.archive(shard, idle)
    marks = os.listdir(folder.written) if folder.written.is_dir() else []
    for batch in in_batches([name for name in marks if name.endswith(".json")], "Storing marks", progress):
        paths = [path for name in batch if _is_idle(path := folder.written / name)]
        with transaction(store):
            for path in paths:
                with suppress(FileNotFoundError):
                    store.execute(
                        "REPLACE INTO written_files (name, mark) VALUES (?, ?)",
                        (path.name, path.read_bytes()),
                    )
        for path in paths:
            path.unlink(missing_ok=True)
    write_note(store, _LAST_FOLD, time.time())


def folded_marks(store: Store) -> dict[str, bytes]:
    if not store.execute("SELECT 1 FROM sqlite_master WHERE name = 'written_files'").fetchone():
        return {}  # a store of format 1 that has only been read
    return dict(store.execute("SELECT name, mark FROM written_files"))


def forget_marks(store: Store, names: list[str]) -> None:
    with transaction(store):
        store.executemany("DELETE FROM written_files WHERE name = ?", ((name,) for name in names))


def _is_idle(path: Path) -> bool:
    try:
        return time.time() - path.stat().st_mtime > _IDLE_SECONDS
    except FileNotFoundError:
        return False
