"""Keep our failures away from the host, and say each thing once."""

import logging
import os
import time
import traceback
from contextlib import suppress
from pathlib import Path
from types import TracebackType

from hermes_tracing.util.files import open_private
from hermes_tracing.util.recent import Recent

log = logging.getLogger("hermes_tracing")

_MAX_FAULT_LOG_BYTES = 1_000_000
# A collector that fails every other request would otherwise be news each time.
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
    """The trouble is over, so it deserves a new warning if it returns much later."""
    if last := _said.get(topic):
        last.is_over = True


class Guard:
    """``with guard:`` surrounds our code, and never the host's. Ctrl-C and exits pass through.

    What runs for every model and tool call has ``except Exception`` and ``report`` instead, which is free.
    """

    # Some hosts switch logging off, so faults also go to a file that `doctor` reads.
    fault_log: Path | None = None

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
            self._log(error)

    def _log(self, error: Exception) -> None:
        # The exception's message is left out, because it may quote a prompt or a key.
        trace = "".join(traceback.format_tb(error.__traceback__))
        report = f"internal error, {type(error).__name__}:\n{trace}"
        if _said.get(report):
            return
        warn_once(report, report)
        if self.fault_log:
            with os.fdopen(open_private(self.fault_log, os.O_WRONLY | os.O_APPEND), "ab") as file:
                if file.tell() < _MAX_FAULT_LOG_BYTES:
                    file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {report}".encode(errors="replace"))


guard = Guard()
