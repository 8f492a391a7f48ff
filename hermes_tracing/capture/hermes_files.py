"""Add the lineage keys to a file as Hermes writes it. Keys added later would be lost at its next write."""

from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from hermes_tracing.capture import features, own_files
from hermes_tracing.capture.agents import identify
from hermes_tracing.capture.arguments import argument
from hermes_tracing.hermes.home import path_of
from hermes_tracing.model.lineage import Identity
from hermes_tracing.recording.per_home import home_of
from hermes_tracing.util.guard import guard

_being_saved: ContextVar[Identity | None] = ContextVar("hermes_tracing.being_saved", default=None)


def wrap_save(original: Callable[..., Any]) -> Callable[..., Any]:
    def save_session_log(self: Any, *args: Any, **kwargs: Any) -> Any:
        session = None
        with guard:
            messages = argument(args, kwargs, 0, "messages") or getattr(self, "_session_messages", None)
            traced = identify(self) if messages and features.hermes_writes_file(self) else None
            if traced and traced.recorder.settings.trajectories != "off":
                path = path_of(home_of(traced.recorder), traced.session.session_id)
                if features.would_overwrite_parents_file(self) or _would_misplace(self, path):
                    own_files.write(self, traced, messages)
                    return None
                session = traced.session
                if features.remembers_its_file(self):
                    # Otherwise, after /new or /resume, Hermes keeps overwriting the previous session's file.
                    self.session_log_file = path
        token = _being_saved.set(session)
        try:
            return original(self, *args, **kwargs)
        finally:
            _being_saved.reset(token)

    return save_session_log


def _would_misplace(agent: Any, path: Path) -> bool:
    """For an unusual id, 0.15 to 0.17 may write outside sessions/, and later names may be too long."""
    return not features.remembers_its_file(agent) and path.name != f"session_{agent.session_id}.json"


def wrap_json_write(original: Callable[..., Any]) -> Callable[..., Any]:
    def write_json(*args: Any, **kwargs: Any) -> Any:
        with guard:
            session = _being_saved.get()
            if session and len(args) > 1 and isinstance(entry := args[1], dict) and "messages" in entry:
                args = (
                    args[0],
                    {"session_id": entry["session_id"], **session.file_keys(), **entry},
                    *args[2:],
                )
        return original(*args, **kwargs)

    return write_json
