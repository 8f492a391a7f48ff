"""File locks that are released when their process ends.

An unlocked journal belongs to a dead process, so a forked child must close its copy of a lock without
releasing it. The filelock package can do that too, but Hermes does not ship it and it is slow to import.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from hermes_tracing.util.files import open_private

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> bool:
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

    def _unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
else:
    import fcntl

    def _lock(descriptor: int) -> bool:
        # Not lockf: that is released when the process closes any other handle on the file.
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


_open: set["Lock"] = set()


class Lock:
    def __init__(self, path: Path) -> None:
        self._descriptor: int | None = open_private(path, os.O_RDWR)
        self._owner = os.getpid()
        _open.add(self)

    @classmethod
    def take(cls, path: Path, wait: float = 0) -> Self | None:
        """The lock, or ``None`` if someone else still holds it after ``wait`` seconds."""
        lock = cls(path)
        deadline = time.monotonic() + wait
        try:
            while lock._descriptor is not None and not _lock(lock._descriptor):
                if time.monotonic() >= deadline:
                    lock.release()
                    return None
                time.sleep(0.01)
        except BaseException:
            lock.release()
            raise
        return lock

    def release(self) -> None:
        # Closing the file is not enough, because a child that was just forked may still have it open.
        if self._descriptor is not None and self._owner == os.getpid():
            with suppress(OSError):
                _unlock(self._descriptor)
        self._drop()

    def _drop(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        _open.discard(self)
        if descriptor is not None:
            os.close(descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def _drop_inherited() -> None:
    for lock in list(_open):
        lock._drop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_inherited)
