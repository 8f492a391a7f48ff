"""The tool call that created each cron job and kanban task.

Each is one small file, so that any process can read it without a lock. They are kept for good, because a
job can run long after the spans of its creator have expired.
"""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from hermes_tracing.model.handoff import Handoff
from hermes_tracing.model.values import clean_text
from hermes_tracing.util.files import create_once
from hermes_tracing.util.folder import Folder


class Created(StrEnum):
    CRON_JOB = "job"
    KANBAN_TASK = "task"


def record(home: Path, kind: Created, its_id: str, creator: Handoff) -> None:
    """The first creator stays. Hermes answers a repeated request for a task with the existing one."""
    create_once(_path(home, kind, its_id), creator.encode().encode())


def find(homes: Iterable[Path], kind: Created, its_id: str) -> Handoff | None:
    for home in homes:
        with suppress(OSError):
            return Handoff.decode(_path(home, kind, its_id).read_text("ascii", errors="replace"))
    return None


def _path(home: Path, kind: Created, its_id: str) -> Path:
    return Folder(home).creators / f"{kind}-{hashlib.sha256(clean_text(its_id).encode()).hexdigest()[:32]}"
