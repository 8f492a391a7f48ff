"""One recorder per home. A gateway may serve several profiles, each with its own settings."""

import os
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from hermes_tracing.recording.recorder import Recorder
from hermes_tracing.util.folder import Folder
from hermes_tracing.util.guard import guard, warn_once

if TYPE_CHECKING:
    from hermes_tracing.hermes.config import HomeConfig

_CHILD_POLL_SECONDS = 0.1


class Recorders:
    def __init__(self) -> None:
        self.instrumented = False
        """A program called ``instrument()``, which needs no entry in ``plugins.enabled``."""
        self._enabled: set[Path] = set()
        self._declined: set[Path] = set()
        self._awaiting_children: set[Path] = set()
        self._by_home: dict[Path, Recorder] = {}
        self._renew_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()

    def enable(self, home: Path) -> None:
        """Hermes loaded us for this home, so whatever its reasons were, they count."""
        self._enabled.add(home.absolute())

    def for_home(self, home: Path) -> Recorder | None:
        """``None`` for a profile that has not enabled the plugin."""
        home = home.absolute()
        if home not in self._enabled and not self.instrumented:
            if home in self._declined or not _read_config(home).enabled:
                self._declined.add(home)
                return None
            self._enabled.add(home)
        return self.require(home)

    def deliver_for_children(self, home: Path) -> None:
        """A pool terminates its workers, so their last spans are left to a parent that may run no agent.

        Our worker starts only once a child is recording: by then the pool has done its forking, which
        would not be safe while the worker imports its exporter.
        """
        home = home.absolute()
        if home in self._awaiting_children or home in self._by_home:
            return
        self._awaiting_children.add(home)
        journals = Folder(home).journals
        earlier = set(journals.glob("*.lock"))

        def wait_for_a_journal() -> None:
            with guard:
                while home not in self._by_home and earlier.issuperset(journals.glob("*.lock")):
                    time.sleep(_CHILD_POLL_SECONDS)
                self.require(home)

        threading.Thread(target=wait_for_a_journal, name="hermes-tracing", daemon=True).start()

    def require(self, home: Path) -> Recorder:
        home = home.absolute()
        with self._lock:
            if home not in self._by_home:
                self._by_home[home] = _open(home)
            return self._by_home[home]


def _read_config(home: Path) -> "HomeConfig":
    # Kept out of Hermes's start-up.
    from hermes_tracing.hermes.config import read_home_config

    return read_home_config(home, Path(os.environ.get("HERMES_HOME") or Path.home() / ".hermes").absolute())


def _open(home: Path) -> Recorder:
    settings = _read_config(home).settings
    for problem in settings.problems:
        warn_once(problem, problem)
    folder = Folder(home)
    guard.fault_log = guard.fault_log or folder.faults
    version = getattr(sys.modules.get("hermes_cli"), "__version__", None)
    return Recorder(folder, settings, {"service.version": version})


def home_of(recorder: Recorder) -> Path:
    return recorder.folder.path.parent


recorders = Recorders()
