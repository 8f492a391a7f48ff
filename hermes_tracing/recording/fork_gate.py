"""Delay a fork while the worker is importing the exporter.

Python locks each module while it is imported. A child inherits that lock but not the thread that holds it,
so it would hang forever if it imported `requests`, protobuf or OpenTelemetry.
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

_lock = threading.Lock()
_forking = threading.local()


@contextmanager
def holding_forks() -> Iterator[None]:
    with _lock:
        yield


def _before_fork() -> None:
    # The terminal tool forks through `subprocess`, whose child calls exec at once and need not wait.
    caller = sys._getframe().f_back
    will_exec = caller is not None and caller.f_globals.get("__name__") == "subprocess"
    _forking.holds_lock = not will_exec and _lock.acquire(timeout=WAIT_SECONDS)


def _release_in_parent() -> None:
    if vars(_forking).pop("holds_lock", False):
        _lock.release()


def _renew_in_child() -> None:
    global _lock, _forking
    _lock, _forking = threading.Lock(), threading.local()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_release_in_parent, after_in_child=_renew_in_child
    )
