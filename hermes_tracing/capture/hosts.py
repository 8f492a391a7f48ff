"""Inspect the host: the program that runs the agents, such as the CLI, the gateway or a batch runner."""

import re
import sys
from pathlib import Path
from types import FrameType
from typing import Any

_ONE_SHOT_FLAG = re.compile(r"-[Qvw]*[qz].*|--(query|oneshot)(=.*)?", re.DOTALL)
_BACKGROUND_PREFIXES = ("bg_", "preview_")
_FRAMES_SEARCHED = 6


def current_home() -> Path:
    from hermes_constants import get_hermes_home

    return Path(get_hermes_home())


def is_gateway() -> bool:
    # The gateway's environment variable is no use here, because every command that it runs inherits it.
    arguments = sys.argv[1:]
    is_bare = arguments[-1:] == ["gateway"] and not _has_one_shot_flag()  # `run` is the default subcommand.
    return ("gateway" in arguments and "run" in arguments) or is_bare or _main_module() == "gateway.run"


def is_hermes() -> bool:
    """Whether the program is Hermes itself, and not one that embeds it."""
    return "hermes_cli.main" in sys.modules or _main_module() in ("hermes_cli.main", "cli", "gateway.run")


def is_one_shot() -> bool:
    return _has_one_shot_flag() and not is_gateway()


def is_batch_runner() -> bool:
    return "batch_runner" in sys.modules or _main_script() == "batch_runner"


def is_run_agent_script() -> bool:
    """Whether the program is Hermes's own run_agent.py, and not a user's script with the same name."""
    agent_class = getattr(sys.modules.get("__main__"), "AIAgent", None)
    return getattr(agent_class, "__module__", None) == "__main__" and _main_script() == "run_agent"


def is_batch_worker() -> bool:
    return any(_module_of(frame) == "batch_runner" for frame in _callers())


def background_origin(session_id: object) -> tuple[bool, str | None]:
    """Whether ``/background`` is building this agent, and from which session.

    No host tells the agent, so we read it from the local variables of the function that builds the agent.
    """
    if not (isinstance(session_id, str) and session_id.startswith(_BACKGROUND_PREFIXES)):
        return False, None
    for frame in _callers():
        scope = frame.f_locals
        host = scope.get("self")
        if scope.get("task_id") != session_id:
            continue
        if hasattr(host, "_handle_background_command") and "source" in scope:
            return True, _gateway_session(host, scope["source"])
        if hasattr(host, "_handle_background_command"):
            return True, getattr(host, "session_id", None)
        if isinstance(scope.get("session"), dict):  # the TUI
            return True, getattr(scope["session"].get("agent"), "session_id", None)
    return False, None


def _has_one_shot_flag() -> bool:
    # A program that embeds Hermes has its own meaning for -q.
    return is_hermes() and any(_ONE_SHOT_FLAG.fullmatch(argument) for argument in sys.argv[1:])


def _main_script() -> str:
    return Path(getattr(sys.modules.get("__main__"), "__file__", None) or "").stem


def _main_module() -> str | None:
    return getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", None)


def _gateway_session(runner: Any, source: object) -> str | None:
    try:
        return str(runner.session_store._entries[runner._session_key_for_source(source)].session_id)
    except (AttributeError, KeyError):  # The chat has had no conversation yet.
        return None


def _callers() -> list[FrameType]:
    """The nearest stack frames outside this package."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    while frame and len(frames) < _FRAMES_SEARCHED:
        if not frame.f_globals.get("__name__", "").startswith("hermes_tracing.capture"):
            frames.append(frame)
        frame = frame.f_back
    return frames


def _module_of(frame: FrameType) -> str:
    # Use the file name, because a script's module is called __main__.
    return Path(frame.f_code.co_filename).stem
