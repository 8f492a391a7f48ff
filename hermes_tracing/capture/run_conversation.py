"""Wrap ``run_conversation``, so that each turn gets an ``invoke_agent`` span.

Hooks would not do, because a turn can return in more than twenty ways that skip Hermes's closing hook.
"""

from collections.abc import Callable
from typing import Any

from hermes_tracing.capture import causes, hooks, own_files, shared_context
from hermes_tracing.capture.agents import identify
from hermes_tracing.capture.arguments import argument
from hermes_tracing.capture.turn import Turn
from hermes_tracing.hermes.turn_results import describe_ending
from hermes_tracing.model import names
from hermes_tracing.model.causes import UNKNOWN_CAUSE
from hermes_tracing.model.spans import error_type_of
from hermes_tracing.recording.per_home import recorders
from hermes_tracing.recording.recorder import running_step, running_turn
from hermes_tracing.util.guard import guard


def wrap_run_conversation(original: Callable[..., Any]) -> Callable[..., Any]:
    def run_conversation(self: Any, *args: Any, **kwargs: Any) -> Any:
        turn = None
        with guard:
            message = argument(args, kwargs, 0, "user_message")
            turn = _begin(self, message, argument(args, kwargs, 2, "conversation_history"))
        # Set it even to None, because this thread may have inherited another agent's turn.
        token, step_token = running_turn.set(turn), running_step.set(None)
        unshare = result = error = None
        with guard:
            if turn and turn.traced.recorder.settings.share_context:
                unshare = shared_context.make_current(turn.traced.recorder, turn.locate)
        try:
            result = original(self, *args, **kwargs)
            return result
        except BaseException as raised:
            error = raised
            raise
        finally:
            if unshare:
                unshare()
            running_step.reset(step_token)
            running_turn.reset(token)
            if turn:
                with guard:
                    _end(turn, result, error)
                with guard:
                    _save_file(turn, result)
                with guard:
                    turn.release_agent()
            error = None  # Break the reference cycle between this frame and the traceback.

    return run_conversation


def _begin(agent: Any, message: object, history: object) -> Turn | None:
    traced = identify(agent, history)
    if traced is None:
        return None
    if recorders.instrumented:
        with guard:
            hooks.register()  # Hermes clears all hooks when it rediscovers plugins.
    cause = UNKNOWN_CAUSE
    with guard:
        cause = causes.cause_of(agent, message)
    return Turn(agent, traced, cause)


def _end(turn: Turn, result: object, error: BaseException | None) -> None:
    ending = {names.ERROR_TYPE: error_type_of(error)} if error else describe_ending(result)
    if turn.error_type and ending.get(names.ERROR_TYPE) in (None, names.ITERATION_LIMIT):
        ending[names.ERROR_TYPE] = turn.error_type
    turn.end(ending)


def _save_file(turn: Turn, result: object) -> None:
    # Hermes may have moved the agent to a continuation while it stored the turn's last messages.
    turn.refresh_session()
    messages = result.get("messages") if isinstance(result, dict) else None
    own_files.save(turn.agent, turn.traced, messages or getattr(turn.agent, "_session_messages", None))
