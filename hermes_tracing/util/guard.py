"""Keep our errors from reaching the host program, and log each warning only once."""

import logging
import os
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from types import TracebackType

from hermes_tracing.util.files import open_private
from hermes_tracing.util.recent import Recent

log = logging.getLogger("hermes_tracing")

_MAX_FAULT_LOG_BYTES = 1_000_000
# How long a solved problem stays quiet, so that a flaky collector does not fill the log.
QUIET_SECONDS = 3600


class _Warning:
    def __init__(self) -> None:
        self.time = time.monotonic()
        self.is_over = False


_said: Recent[str, _Warning] = Recent(1000)


def warn_once(topic: str, message: str) -> None:
    last = _said.get(topic)
    if last and not (last.is_over and time.monotonic() - last.time >= QUIET_SECONDS):
        last.is_over = False
        return
    _said.put(topic, _Warning())
    log.warning("hermes-tracing: %s", message)


def recovered(topic: str) -> None:
    """Mark a problem as solved, so that it is logged again if it returns after ``QUIET_SECONDS``."""
    if last := _said.get(topic):
        last.is_over = True


def describe_start_failure(error: Exception) -> str:
    """The cause and the fix. Only an import error's text is quoted: others may hold a prompt or a secret."""
    if isinstance(error, ImportError):
        return (
            f"a Python package is missing or broken ({error}). "
            "Update Hermes, reinstall hermes-tracing, and restart Hermes."
        )
    return f"it failed to start with {type(error).__name__}. Run `hermes tracing doctor` for details."


class Guard:
    """``with guard:`` logs and swallows errors in our code. Ctrl-C and exits pass through.

    Never put the host's own code inside it. Hot paths use try/except and ``report`` instead, to avoid the
    overhead of a context manager.
    """

    fault_log: Path | None = None
    """Faults also go to a file, which ``doctor`` reads, because some hosts switch logging off.

    Each home has its own. This one is for a fault that cannot be traced to a home.
    """
    fault_log_here: ContextVar[Path | None] = ContextVar("hermes_tracing.fault_log", default=None)
    """Set by a thread that works for one home."""
    locate_fault_log: Callable[[], Path | None] | None = None
    """Finds the log of the home that Hermes's thread is serving."""
    last_fault: str | None = None
    """A one-line summary of the most recent fault in this process."""

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        if not isinstance(error, Exception):
            return False
        self.report(error)
        return True

    def report(self, error: Exception) -> None:
        with suppress(Exception):
            # The exception's message is left out, because it may quote a prompt or a secret.
            self._record(f"internal error, {type(error).__name__}", error)

    def report_start_failure(self, error: Exception, fault_log: Path | None = None) -> None:
        """Report an error that keeps the plugin from tracing at all."""
        with suppress(Exception):
            summary = f"nothing is traced, because {describe_start_failure(error)}"
            self.last_fault = summary
            _log_once(fault_log or self._fault_log(), summary, f"{summary}\n{_traceback(error)}")

    def _record(self, summary: str, error: Exception) -> None:
        self.last_fault = summary
        report = f"{summary}:\n{_traceback(error)}"
        _log_once(self._fault_log(), report, report)

    def _fault_log(self) -> Path | None:
        with suppress(Exception):
            if found := self.fault_log_here.get() or (self.locate_fault_log and self.locate_fault_log()):
                return found
        return self.fault_log


def report_once(fault_log: Path, message: str) -> None:
    """Warn, and keep the warning where ``doctor`` finds it. A read-only home gets only the warning."""
    with suppress(OSError):
        _log_once(fault_log, message, f"{message}\n")


def _log_once(fault_log: Path | None, warning: str, report: str) -> None:
    topic = f"{fault_log} {warning}"
    if _said.get(topic):
        return
    warn_once(topic, warning)
    if fault_log:
        with os.fdopen(open_private(fault_log, os.O_WRONLY | os.O_APPEND), "ab") as file:
            if file.tell() < _MAX_FAULT_LOG_BYTES:
                file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {report}".encode(errors="replace"))


def _traceback(error: Exception) -> str:
    return "".join(traceback.format_tb(error.__traceback__))


guard = Guard()
