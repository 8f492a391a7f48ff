"""A background thread that applies ``trajectory_days``, and warns when a home has too many files."""

import os
import threading
import time
from contextlib import suppress

from hermes_tracing.model.lineage import NewerFormatError
from hermes_tracing.store.errors import StoreError
from hermes_tracing.trajectories.marks import read_marks
from hermes_tracing.util.files import open_private
from hermes_tracing.util.folder import Folder
from hermes_tracing.util.fork_gate import holding_forks
from hermes_tracing.util.guard import guard, recovered, warn_once

MANY_FILES = 5000
"""Hermes lists sessions/ once for each session that it prunes, so its prune slows with every file there."""

_INTERVAL_SECONDS = 3600
_DAY_SECONDS = 86_400


def start(folder: Folder, days: float | None) -> None:
    def run() -> None:
        guard.fault_log_here.set(folder.faults)
        while True:
            with guard:
                _tend(folder, days)
            time.sleep(_INTERVAL_SECONDS)

    with suppress(RuntimeError):  # no new threads while the interpreter shuts down
        threading.Thread(target=run, name="hermes-tracing-files", daemon=True).start()


def too_many_files(folder: Folder) -> int | None:
    """How many files of ours are in sessions/, if that is too many. Raises OSError or StoreError."""
    sessions = folder.home / "sessions"
    names = os.listdir(sessions) if sessions.is_dir() else []
    if len(names) < MANY_FILES:
        return None
    count = len(read_marks(folder).keys() & names)
    return count if count >= MANY_FILES else None


def describe_excess(folder: Folder, count: int, days: float | None) -> tuple[str, str]:
    """The problem and its fix."""
    problem = (
        f"{folder.home / 'sessions'} holds {count:,} trajectory files that hermes-tracing wrote. "
        "The more there are, the longer Hermes takes to prune its own sessions."
    )
    change = (
        f"Lower tracing.trajectory_days from {days:g}" if days else "Set tracing.trajectory_days, say to 14,"
    )
    return problem, f"{change} and restart Hermes. Files that are idle for that long are then removed."


def _tend(folder: Folder, days: float | None) -> None:
    topic = f"files in {folder.home}"
    try:
        if days and _is_due(folder):
            _expire(folder, days)
        count = too_many_files(folder)
    except (OSError, StoreError, NewerFormatError) as error:
        warn_once(f"tend {topic}", f"cannot check for old trajectory files: {error}")
        return
    if count:
        warn_once(topic, " ".join(describe_excess(folder, count, days)))
    else:
        recovered(topic)


def _is_due(folder: Folder) -> bool:
    """Short processes may start every minute, and need not each look at every file."""
    try:
        return abs(time.time() - folder.last_expiry.stat().st_mtime) >= _INTERVAL_SECONDS
    except FileNotFoundError:
        return True


def _expire(folder: Folder, days: float) -> None:
    with holding_forks():
        from hermes_tracing.trajectories.pruning import remove_idle

    if problems := remove_idle(folder.home, days * _DAY_SECONDS):
        warn_once(f"expire {folder.home}", f"tracing.trajectory_days could not be applied: {problems[0]}")
    # Only now, so that the next process continues if this one exits first.
    os.close(open_private(folder.last_expiry, os.O_WRONLY | os.O_TRUNC))
