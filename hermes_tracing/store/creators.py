"""The tool call that created each cron job and kanban task, and each edit that awaits approval.

Each is one small file, so that any process can read it without a lock. They are kept for good, because a
job can run long after the spans of its creator have expired.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from hermes_tracing.model.causes import FORGOTTEN_PERSON, Person
from hermes_tracing.model.handoff import Handoff
from hermes_tracing.model.values import clean_text
from hermes_tracing.util.files import create_once, write_atomically
from hermes_tracing.util.folder import Folder


class Created(StrEnum):
    CRON_JOB = "job"
    KANBAN_TASK = "task"
    STAGED_EDIT = "edit"


def record(home: Path, kind: Created, its_id: str, creator: Handoff) -> None:
    """The first creator stays. Hermes answers a repeated request for a task with the existing one."""
    create_once(_path(home, kind, its_id), creator.encode().encode())


def find(homes: Iterable[Path], kind: Created, its_id: str) -> Handoff | None:
    for home in homes:
        with suppress(OSError):
            return _read(_path(home, kind, its_id))
    return None


def people(home: Path) -> Iterator[tuple[Path, str, Person]]:
    """Each record that names a person, with the session that made it."""
    for path in sorted(Folder(home).creators.glob("[!.]*")):
        creator = _read(path)
        if creator and creator.person and creator.person.id != FORGOTTEN_PERSON:
            yield path, creator.parent.session_id, creator.person


def forget_person(path: Path) -> None:
    if creator := _read(path):
        write_atomically(path, [creator._replace(person=Person(FORGOTTEN_PERSON, None)).encode().encode()])


def _read(path: Path) -> Handoff | None:
    return Handoff.decode(path.read_text("ascii", errors="replace"))


def _path(home: Path, kind: Created, its_id: str) -> Path:
    return Folder(home).creators / f"{kind}-{hashlib.sha256(clean_text(its_id).encode()).hexdigest()[:32]}"
