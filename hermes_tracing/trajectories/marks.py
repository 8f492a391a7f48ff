"""Where trajectory files are, and which of them we created."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from hermes_tracing.util.files import open_private, staged
from hermes_tracing.util.folder import Folder

# Hermes spreads each message over many lines, and we give each one line.
OUR_LAYOUT = b'\n  "messages": [\n    {"'
DOUBTED = 0


class Sighting(NamedTuple):
    """Proof that a file's conversation once had a row in state.db. Without it, no row means nothing."""

    session_id: str
    database: int
    """The inode of that state.db."""
    message_id: int
    """That of its first message, or DOUBTED. Hermes counts these up, and a deletion frees none for reuse."""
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
    """By the name of the file that each one marks."""
    return {mark.name: _sighting_in(mark) for mark in folder.written.glob("session_*.json")}


def _sighting_in(mark: Path) -> Sighting | None:
    try:
        sighting = Sighting(*json.loads(mark.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    return sighting if list(map(type, sighting)) == [str, int, int, float, float] else None
