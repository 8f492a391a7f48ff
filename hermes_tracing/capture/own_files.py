"""Write an agent's trajectory file when Hermes does not, and start the thread that removes old ones."""

import os
from typing import Any

from hermes_tracing.capture import features
from hermes_tracing.capture.agents import TracedSession
from hermes_tracing.hermes.home import path_of
from hermes_tracing.recording.per_home import home_of, recorders
from hermes_tracing.recording.recorder import Recorder


def save(agent: Any, traced: TracedSession, messages: list[Any] | None) -> None:
    """Bring the file up to date, unless Hermes writes it or the settings forbid it."""
    if traced.recorder.settings.trajectories != "all":
        return
    left_to_hermes = features.hermes_writes_file(agent) and not features.would_overwrite_parents_file(agent)
    # Even with its writer on, Hermes skips some sessions, such as one that begins and ends within a turn.
    if not left_to_hermes or not os.path.exists(path_of(home_of(traced.recorder), traced.session.session_id)):
        write(agent, traced, messages)


def write(agent: Any, traced: TracedSession, messages: list[Any] | None) -> None:
    if not messages or features.borrows_its_session(agent):
        return
    # Imported late to keep Hermes's start-up fast: masking compiles many patterns.
    from hermes_tracing.trajectories import writer

    writer.write(agent, traced.recorder, traced.session, messages)


def _start_upkeep(recorder: Recorder) -> None:
    # Imported late, so that a Hermes which runs no agent never loads the store.
    from hermes_tracing.trajectories import upkeep

    upkeep.start(recorder.folder, recorder.settings.trajectory_days)


recorders.on_open.append(_start_upkeep)
