"""Start real agents from Python. This runs inside the scratch environment, since it imports Hermes."""

import os
import threading
import time
from pathlib import Path
from typing import Any

from hermes_tracing.config.reading import parse_config, read_config_text

_TIMEOUT_SECONDS = 120


def new_agent(**options: Any) -> Any:
    """An agent as Hermes's CLI would build it, on the scratch home's model."""
    from hermes_state import SessionDB
    from run_agent import AIAgent

    model = parse_config(read_config_text(Path(os.environ["HERMES_HOME"])))["model"]
    defaults = {
        "model": model["default"],
        "provider": "custom",
        "base_url": model["base_url"],
        "api_key": "none",
        "platform": "cli",
        "quiet_mode": True,
        "enabled_toolsets": ["file", "todo", "memory", "skills", "delegation"],
        "session_db": SessionDB(),
    }
    agent = AIAgent(**defaults | options)
    agent.tool_delay = 0  # Some releases pause for a second between the calls of one reply.
    return agent


def wait_for_background_agents() -> None:
    """Reviews and background subagents run on daemon threads, which would die with this process."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while any(thread.name == "bg-review" for thread in threading.enumerate()) or _delegations():
        if time.monotonic() > deadline:
            raise TimeoutError("a background agent did not finish")
        time.sleep(0.02)


def _delegations() -> int:
    try:
        from tools.async_delegation import active_count
    except ImportError:  # older releases only delegate in the foreground
        return 0
    return int(active_count())
