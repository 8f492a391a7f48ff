"""Decide whether an agent's trajectory file is ours to write."""

import os
from typing import Any

from hermes_tracing.capture import features
from hermes_tracing.capture.agents import AgentState
from hermes_tracing.hermes.home import path_of
from hermes_tracing.recording.per_home import home_of


def save(agent: Any, state: AgentState, messages: list[Any] | None) -> None:
    """Bring the file up to date, unless that is Hermes's job or the settings forbid it."""
    if not (state.recorder and state.session) or state.recorder.settings.trajectories != "all":
        return
    left_to_hermes = features.hermes_writes_file(agent) and not features.would_overwrite_parents_file(agent)
    # Hermes can pass over a session altogether, such as one that begins and ends within a turn.
    if not left_to_hermes or not os.path.exists(path_of(home_of(state.recorder), state.session.session_id)):
        write(agent, state, messages)


def write(agent: Any, state: AgentState, messages: list[Any] | None) -> None:
    if not (messages and state.recorder and state.session) or features.borrows_its_session(agent):
        return
    # Masking compiles many patterns, so the writer is not imported during Hermes's start-up.
    from hermes_tracing.trajectories import writer

    writer.write(agent, state.recorder, state.session, messages)
