"""Delay a fork while another thread of ours is using SQLite or importing the exporter.

SQLite has locks for the whole process, and Python locks each module while it is imported. A child inherits
such a lock but not the thread that holds it. It would then hang forever when it opened Hermes's database,
or imported `requests`, protobuf or OpenTelemetry.
"""

# Fork hooks run newest first. Ours must run before that of logging, which takes a lock that imports need.
import logging  # noqa: F401
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# The wait is limited, because the forking thread may itself be importing a module that the worker waits for.
WAIT_SECONDS = 5.0


class _Gate:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.holders = 0
        self.forking = threading.local()


_gate = _Gate()


@contextmanager
def holding_forks() -> Iterator[None]:
    """Any number of threads may be inside at once."""
    gate = _gate
    with gate.changed:
        gate.holders += 1
    try:
        yield
    finally:
        with gate.changed:
            gate.holders -= 1
            gate.changed.notify_all()


def _before_fork() -> None:
    # The terminal tool forks through `subprocess`, whose child calls exec at once and need not wait.
    caller = sys._getframe().f_back
    if caller is None or caller.f_globals.get("__name__") != "subprocess":
        _gate.forking.holds_lock = _gate.changed.acquire()
        _gate.changed.wait_for(lambda: not _gate.holders, WAIT_SECONDS)


def _release_in_parent() -> None:
    if vars(_gate.forking).pop("holds_lock", False):
        _gate.changed.release()


def _renew_in_child() -> None:
    global _gate
    _gate = _Gate()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_release_in_parent, after_in_child=_renew_in_child
    )
