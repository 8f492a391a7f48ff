"""Which of the trajectory files that we created may go. When in doubt, a file stays."""

import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hermes_tracing.hermes.state_db import StateDb, StateDbError
from hermes_tracing.store.database import open_store
from hermes_tracing.store.folding import update_marks
from hermes_tracing.trajectories.marks import DOUBTED, OUR_LAYOUT, Sighting, note_sighting, read_marks
from hermes_tracing.util.files import is_abandoned, remove_abandoned_temporaries
from hermes_tracing.util.folder import Folder

DELETED = "deleted"
OLD = "old"


class Prunable(NamedTuple):
    path: Path
    reason: str
    status: os.stat_result


class Plan(NamedTuple):
    files: list[Prunable]
    doubts: list[str]
    """Why some files could not be judged."""
    unproven: dict[str, Sighting]
    """By file name, those whose row is gone with no proof of a deletion."""


def plan(home: Path, older_than_seconds: float | None) -> Plan:
    marks = read_marks(Folder(home))
    gone: set[Sighting] = set()
    deleted: set[Sighting] = set()
    doubts = []
    database = home / "state.db"
    try:
        gone, deleted = _gone_and_deleted(home, set(filter(None, marks.values())))
    except OSError as error:
        cause = str(error) if isinstance(error, StateDbError) else f"cannot read {database}: {error.strerror}"
        doubts.append(f"{cause}. No conversation is treated as deleted.")
    unproven = {name: seen for name, seen in marks.items() if seen and seen in gone and seen not in deleted}
    if unproven:
        doubts.append(
            f"{database} seems to have been emptied, restored or replaced. The conversations that it lost "
            f"are not treated as deleted, so only --older-than removes their files, such as {min(unproven)}."
        )
    cutoff = None if older_than_seconds is None else time.time() - older_than_seconds
    files = []
    for name, sighting in sorted(marks.items()):
        path = home / "sessions" / name
        try:
            status = path.lstat()
            is_old = cutoff is not None and status.st_mtime < cutoff
            reason = DELETED if sighting in deleted else OLD if is_old else None
            if reason and is_still_ours(path, status):
                files.append(Prunable(path, reason, status))
        except FileNotFoundError:
            continue
        except OSError as error:
            doubts.append(f"cannot read {path}: {error.strerror}. It stays.")
    return Plan(files, doubts, unproven)


def remove_idle(home: Path, seconds: float) -> list[str]:
    """Remove each idle file as it is found, since the process may exit at any time. Returns the problems."""
    cutoff = time.time() - seconds
    problems = []
    for name in read_marks(Folder(home)):
        path = home / "sessions" / name
        try:
            status = path.lstat()
            if status.st_mtime < cutoff and is_still_ours(path, status):
                remove(home, Prunable(path, OLD, status))
        except FileNotFoundError:
            continue
        except OSError as error:
            problems.append(f"cannot remove {path}: {error.strerror}.")
    try:
        remove_diffs(old_diffs(Folder(home), seconds))
    except OSError as error:
        problems.append(f"cannot remove {error.filename}: {error.strerror}.")
    remove_leftovers(home)
    return problems


def diffs_of(folder: Folder, session_ids: Iterable[str]) -> list[Path]:
    return sorted(path for each in session_ids for path in folder.edits_of(each).glob("*"))


def old_diffs(folder: Folder, seconds: float) -> list[Path]:
    cutoff, found = time.time() - seconds, []
    for path in folder.edits.glob("*/*"):
        with suppress(FileNotFoundError):
            found += [path] if path.lstat().st_mtime < cutoff else []
    return sorted(found)


def remove_diffs(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
        with suppress(OSError):  # the session has other diffs
            path.parent.rmdir()


def is_still_ours(path: Path, status: os.stat_result) -> bool:
    """Hermes may have rewritten a file that we created."""
    return stat.S_ISREG(status.st_mode) and OUR_LAYOUT in path.read_bytes()


def remember_doubts(home: Path, plan: Plan) -> None:
    """Record the uncertain files before removing any, since a removal may destroy the evidence."""
    for name, sighting in plan.unproven.items():
        if sighting.message_id != DOUBTED:
            note_sighting(Folder(home), Path(name), sighting._replace(message_id=DOUBTED))


def remove(home: Path, file: Prunable) -> bool:
    """False if the file has been written since it was judged, and so stays."""
    with suppress(FileNotFoundError):
        now = file.path.lstat()
        if (now.st_ino, now.st_mtime_ns) != (file.status.st_ino, file.status.st_mtime_ns):
            return False
        file.path.unlink()
    (Folder(home).written / file.path.name).unlink(missing_ok=True)
    return True


def remove_leftovers(home: Path) -> None:
    """Remove the marks of files that are gone, and the temporary files of killed writers."""
    folder = Folder(home)
    needless = [name for name in read_marks(folder) if not os.path.lexists(home / "sessions" / name)]
    for name in needless:
        with suppress(OSError):
            # A new mark stays, because it is made just before its file.
            if is_abandoned(folder.written / name):
                (folder.written / name).unlink()
    if needless and folder.store.exists():
        with open_store(folder) as store:
            update_marks(folder, store, remove=set(needless))
    remove_abandoned_temporaries(home / "sessions")
    remove_abandoned_temporaries(folder.written)


def _gone_and_deleted(home: Path, sightings: set[Sighting]) -> tuple[set[Sighting], set[Sighting]]:
    """The conversations that are no longer in state.db, and those of them that a deletion took away.

    A database that was emptied or restored has lost rows too, and our files may be all that is left of them.
    Its message ids show this: it has not yet reached the id that we saw, or has issued that id again.
    """
    if not sightings:
        return set(), set()
    inode = (home / "state.db").stat().st_ino
    with StateDb(home) as database:
        rows = set(database.session_ids())
        gone = {sighting for sighting in sightings if sighting.session_id not in rows}
        # A copy of our database still has rows that we saw. Another home's has none, whatever its ids.
        same_database = {inode} | {sighting.database for sighting in sightings - gone}
        return gone, {
            sighting
            for sighting in gone.intersection(_with_ids_issued_once(sightings))
            if sighting.database in same_database
            and database.could_have_issued(sighting.message_id, before=sighting.seen_at)
        }


def _with_ids_issued_once(sightings: set[Sighting]) -> Iterator[Sighting]:
    """Skip those whose message id was given out again later, which means that state.db was restored."""
    latest_start = 0.0
    for sighting in sorted(sightings, key=lambda each: (each.message_id, -each.started_at)):
        if sighting.message_id != DOUBTED:
            if latest_start <= sighting.seen_at:
                yield sighting
            latest_start = max(latest_start, sighting.started_at)
