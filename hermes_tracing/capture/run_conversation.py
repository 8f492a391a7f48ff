"""``invoke_agent`` spans. Wrapped, not hooked: over twenty ways out of a turn skip Hermes's last hook."""

from collections.abc import Callable
from typing import Any

from hermes_tracing.capture import hooks, own_files
from hermes_tracing.capture.agents import identify
from hermes_tracing.capture.arguments import argument
from hermes_tracing.capture.turn import Turn
from hermes_tracing.model import names
from hermes_tracing.model.spans import error_type_of
from hermes_tracing.recording.per_home import recorders
from hermes_tracing.recording.recorder import running_turn
from hermes_tracing.util.guard import guard


def wrap_run_conversation(original: Callable[..., Any]) -> Callable[..., Any]:
    def run_conversation(agent: Any, *args: Any, **kwargs: Any) -> Any:
        turn = None
        with guard:
            turn = _begin(agent, argument(args, kwargs, 2, "conversation_history"))
        # Bound even to None, since a thread may have inherited another agent's turn.
        token = running_turn.set(turn)
        result = error = None
        try:
            result = original(agent, *args, **kwargs)
            return result
        except BaseException as raised:
            error = raised
            raise
        finally:
            running_turn.reset(token)
            if turn:
                _end(turn, result, error)
            error = None  # or this frame and the traceback would keep each other alive

    return run_conversation


def _begin(agent: Any, history: object) -> Turn | None:
    state = identify(agent, history)
    if not (state and state.recorder and state.session):
        return None
    if recorders.instrumented:
        with guard:
            hooks.register()  # Hermes clears all hooks when it rediscovers plugins
    return Turn(agent, state, state.recorder, state.session)


def _end(turn: Turn, result: object, error: BaseException | None) -> None:
    with guard:
        turn.follow_session()
        error_type = error_type_of(error) if error else _error_type(result)
        turn.end({names.ERROR_TYPE: error_type or turn.error_type})
    with guard:
        messages = result.get("messages") if isinstance(result, dict) else None
        own_files.save(turn.agent, turn.state, messages or getattr(turn.agent, "_session_messages", None))
    # Copies of the context outlive the turn, on pool threads for instance. They must not keep the agent.
    turn.agent = None


def _error_type(result: object) -> str | None:
    if not isinstance(result, dict):
        return None
    if result.get("interrupted"):
        return names.INTERRUPTED
    return names.TURN_FAILED if result.get("failed") or result.get("error") else None
