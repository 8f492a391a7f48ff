"""Report a Hermes that runs turns which our patches cannot see, so that tracing is never silently off."""

import os
import time
from functools import cache
from pathlib import Path

from hermes_tracing.capture import hosts
from hermes_tracing.util.files import open_private
from hermes_tracing.util.folder import Folder
from hermes_tracing.util.guard import warn_once

# Every process adds a line, and a busy cron schedule starts many.
_MAX_FAULT_LOG_BYTES = 100_000
_UPDATE = "Update hermes-tracing, or go back to the Hermes release that worked."


def check(is_attached: bool) -> None:
    """Call this while a turn runs. ``is_attached`` says whether ``run_conversation`` has been wrapped."""
    if hosts.is_run_agent_script():
        # The script's AIAgent belongs to __main__, so patching the module run_agent misses it.
        problem = "Hermes was started as `python run_agent.py`. Start it with the `hermes` command."
    elif is_attached:
        return
    else:
        problem = f"this Hermes runs turns without run_agent.AIAgent.run_conversation. {_UPDATE}"
    _report_once(hosts.current_home(), f"nothing is traced, because {problem}")


@cache
def _report_once(home: Path, message: str) -> None:
    warn_once(message, message)
    # `hermes -z` turns logging off, and `doctor` cannot see into other processes, so it reads this file.
    try:
        with os.fdopen(open_private(Folder(home).faults, os.O_WRONLY | os.O_APPEND), "ab") as file:
            if file.tell() < _MAX_FAULT_LOG_BYTES:
                file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}\n".encode())
    except OSError:
        return  # In a read-only home, the warning above is all that we can give.
