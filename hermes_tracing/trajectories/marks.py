"""Marks, which record the trajectory files that we created. `prune` removes no other file."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hermes_tracing.util.files import open_private, staged
from hermes_tracing.util.folder import Folder
from hermes_tracing.util.fork_gate import holding_forks

# Hermes spreads each message over many lines, and we give each one line.
OUR_LAYOUT = b'\n  "messages": [\n    {"'
DOUBTED = 0


class Sighting(NamedTuple):
    """Proof that a file's conversation once had a row in state.db, so that a missing row means a deletion."""

    session_id: str
    database: int
    """The inode of that state.db."""
    message_id: int
    """The id of its first message, or DOUBTED. These ids only grow, and Hermes never reuses one."""
    started_at: float
    seen_at: float


def mark_as_created(folder: Folder, path: Path) -> None:
    """Only marked files may ever be pruned. The mark has the same name, and holds a sighting or nothing."""
    os.close(open_private(folder.written / path.name, os.O_WRONLY | os.O_TRUNC))


def awaits_sighting(folder: Folder, path: Path) -> bool:
    try:
        return (folder.written / path.name).stat().st_size == 0
    except FileNotFoundError:
        return False


def note_sighting(folder: Folder, path: Path, sighting: Sighting) -> None:
    with staged(folder.written / path.name, [json.dumps(sighting).encode()], sync=False) as temporary:
        os.replace(temporary, folder.written / path.name)


def read_marks(folder: Folder) -> dict[str, Sighting | None]:
    """By the name of the file that each one marks. Raises StoreError if the store cannot be read."""
    # Imported late, because writing a file must not load the store on the agent's thread.
    with holding_forks():
        from hermes_tracing.store.folding import folded_marks

    # The files are read first, because folding writes the archive before it removes a file.
    recent = {}
    for mark in folder.written.glob("session_*.json"):
        with suppress(OSError):
            recent[mark.name] = mark.read_bytes()
    return {name: _sighting_in(data) for name, data in (folded_marks(folder) | recent).items()}


def _sighting_in(mark: bytes) -> Sighting | None:
    try:
        sighting = Sighting(*json.loads(mark))
    except (ValueError, TypeError):
        return None
    return sighting if list(map(type, sighting)) == [str, int, int, float, float] else None
