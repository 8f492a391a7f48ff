"""Wrap the function that runs a tool, on the tool's own thread.

This tells parallel tool calls apart, and finds the calls that a script makes from inside ``execute_code``.
"""

from typing import Any

from hermes_tracing.capture import shared_context, tool_spans
from hermes_tracing.capture.arguments import Function, argument
from hermes_tracing.capture.turn import Turn, current_turn
from hermes_tracing.model.spans import error_type_of
from hermes_tracing.recording.recorder import OpenSpan, running_step, running_turn
from hermes_tracing.util.guard import guard

_SCRIPT_TOOL = "execute_code"

# The running scripts, by Hermes's task id. Older releases serve a script's calls without our context.
_scripts: dict[object, tuple[Turn, OpenSpan]] = {}


def wrap_dispatch(original: Function) -> Function:
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        span = script = task_id = None
        try:
            turn, call_id = current_turn(), argument(args, kwargs, 3, "tool_call_id")
            if not call_id:
                script = _calling_script(turn, argument(args, kwargs, 2, "task_id"))
            elif turn and (batch := turn.tools):
                span = batch.span_of(call_id)
                if span and argument(args, kwargs, 0, "function_name") == _SCRIPT_TOOL:
                    task_id = argument(args, kwargs, 2, "task_id")
                    _scripts[task_id] = turn, span
        except Exception as fault:
            guard.report(fault)
        if script:
            return _run_for_script(*script, original, args, kwargs)
        if span is None:
            return original(*args, **kwargs)
        token = running_step.set(span)
        unshare = _share(span) if span.recorder.settings.share_context else None
        try:
            return original(*args, **kwargs)
        finally:
            if unshare:
                unshare()
            running_step.reset(token)
            if _scripts:
                _scripts.pop(task_id, None)

    return dispatch


def _share(span: OpenSpan) -> shared_context.Undo | None:
    return shared_context.make_current(span.recorder, lambda: span.ref)


def _calling_script(turn: Turn | None, task_id: object) -> tuple[Turn, OpenSpan] | None:
    step = running_step.get()
    return (turn, step) if turn and step else _scripts.get(task_id)


def _run_for_script(
    turn: Turn, script: OpenSpan, run: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    tool, arguments = argument(args, kwargs, 0, "function_name"), argument(args, kwargs, 1, "function_args")
    span = result = error_type = None
    with guard:
        span = tool_spans.start(script, tool, None, arguments)
    turn_token, step_token = running_turn.set(turn), running_step.set(span)
    unshare = _share(span) if span else None
    try:
        result = run(*args, **kwargs)
        return result
    except BaseException as error:
        error_type = error_type_of(error)
        raise
    finally:
        if unshare:
            unshare()
        running_step.reset(step_token)
        running_turn.reset(turn_token)
        with guard:
            if span:
                tool_spans.end(span, tool, arguments, result, error_type)
