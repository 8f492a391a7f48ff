"""Fold the small files of idle sessions into archives, so that they do not pile up for ever.

An agent cannot wait for SQLite, so it writes a session's identity and the mark of its trajectory file as
files of their own. They take a disk block and an inode each.
"""

import json
import os
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from hermes_tracing.model.values import clean_text
from hermes_tracing.quirks import quirks_of
from hermes_tracing.store.database import read_note, read_store, transaction, write_note
from hermes_tracing.store.identities import SHARDS, Identities
from hermes_tracing.store.schema import Store
from hermes_tracing.store.tables import journal_rows, kept_rows, session_rows
from hermes_tracing.util.files import write_atomically
from hermes_tracing.util.folder import Folder
from hermes_tracing.util.progress import Progress, silently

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
    names = os.listdir(folder.written) if folder.written.is_dir() else []
    idle_marks = {}
    for name in progress(names, "Archiving marks"):
        with suppress(FileNotFoundError):
            if name.endswith(".json") and _is_idle(folder.written / name):
                idle_marks[name] = (folder.written / name).read_bytes()
    update_marks(folder, store, add=idle_marks)
    for name in idle_marks:
        (folder.written / name).unlink(missing_ok=True)
    write_note(store, _LAST_FOLD, time.time())


def folded_marks(folder: Folder) -> dict[str, bytes]:
    """Raises StoreError if they are still in a store of format 2, and that cannot be read."""
    try:
        lines = folder.folded_marks.read_bytes().splitlines()
    except (FileNotFoundError, NotADirectoryError):
        with read_store(folder) as store:
            has_table = store.execute("SELECT 1 FROM sqlite_master WHERE name = 'written_files'").fetchone()
            return dict(store.execute("SELECT name, mark FROM written_files")) if has_table else {}
    return {os.fsdecode(name): mark for name, _, mark in (line.partition(b" ") for line in lines)}


def update_marks(
    folder: Folder, store: Store, *, add: Mapping[str, bytes] = {}, remove: Collection[str] = ()
) -> None:
    with transaction(store):  # which also keeps other processes from rewriting the archive
        marks = folded_marks(folder) | dict(add)
        kept_rows.note_seen(store, filter(None, map(_conversation_in, marks.values())))
        lines = (b"%s %s\n" % (os.fsencode(name), mark) for name, mark in marks.items() if name not in remove)
        write_atomically(folder.folded_marks, lines)
        store.execute("DELETE FROM written_files")


def _conversation_in(mark: bytes) -> str | None:
    with suppress(ValueError):
        match json.loads(mark):
            case [str(session_id), *_]:
                return clean_text(session_id)
    return None


def _is_idle(path: Path) -> bool:
    try:
        return time.time() - path.stat().st_mtime > _IDLE_SECONDS
    except FileNotFoundError:
        return False
