"""Let one process send at a time, without waiting for one that is suspended.

A process that was stopped with Ctrl-Z keeps its file locks. So the holder touches the lock's file before
each request, and when it has stopped doing that, the others take turns on the next of a few spare locks.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hermes_tracing.util.locks import Lock

GRACE_SECONDS = 5.0
_SPARES = 7
# Long enough for a process that has only just taken the lock to touch it.
_SECOND_LOOK_SECONDS = 0.1


class SenderLock:
    def __init__(self, path: Path, timeout: float) -> None:
        """``timeout`` is the longest that one request may take."""
        self._paths = [path, *(path.with_suffix(f".{n + 1}.lock") for n in range(_SPARES))]
        self._timeout = timeout
        self._held = path

    @contextmanager
    def take(self, wait: float) -> Iterator[bool]:
        """False if another process is still sending after ``wait`` seconds."""
        for path in self._paths:
            if lock := Lock.take(path, _SECOND_LOOK_SECONDS if self._is_stale(path) else wait):
                with lock:
                    self._held = path
                    self.touch()
                    yield True
                return
            if not self._is_stale(path):
                break
        yield False

    def touch(self) -> None:
        with suppress(FileNotFoundError):  # the folder was deleted
            os.utime(self._held)

    def has_stalled_holder(self) -> bool:
        if not self._is_stale(self._paths[0]):
            return False
        if lock := Lock.take(self._paths[0], _SECOND_LOOK_SECONDS):
            lock.release()
        return not lock and self._is_stale(self._paths[0])

    def _is_stale(self, path: Path) -> bool:
        try:
            return abs(time.time() - path.stat().st_mtime) > self._timeout + GRACE_SECONDS
        except FileNotFoundError:
            return False
