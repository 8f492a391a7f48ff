"""Follow an agent that adopts a continuation, which Hermes does from 0.20.

A continuation is the session that compression creates. When an agent finds that another agent has already
compressed its session, it switches to the newest continuation, at the start of a turn or instead of
compressing. Its id changes, but no new session begins.
"""

from collections.abc import Callable
from typing import Any

from hermes_tracing.capture.agents import note_adoption
from hermes_tracing.capture.turn import turn_of
from hermes_tracing.util.guard import guard


def wrap_recover_session(original: Callable[..., Any]) -> Callable[..., Any]:
    """Hermes calls this early in every turn. When it returns, the turn's session is known."""

    def recover_session(agent: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(agent, *args, **kwargs)
        with guard:
            if turn := turn_of(agent):
                turn.start()
        return result

    return recover_session


def wrap_adopt(original: Callable[..., Any]) -> Callable[..., Any]:
    def adopt(agent: Any, *args: Any, **kwargs: Any) -> Any:
        messages = original(agent, *args, **kwargs)
        if messages is not None:
            with guard:
                note_adoption(agent)
        return messages

    return adopt
