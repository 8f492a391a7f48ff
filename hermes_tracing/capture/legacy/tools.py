"""Tool calls before 0.22, whose middleware is missing or misses the start of a call."""

from hermes_tracing.capture.hooks import Hook
from hermes_tracing.capture.patching import Call, Observation, Patch
from hermes_tracing.capture.sessions.turns import current_turn
from hermes_tracing.capture.tools.calls import observe_tool


def _observe_start(call: Call) -> None:
    """This comes before the wait for an edit's approval. Before 0.16 it has no call id."""
    if (turn := current_turn()) and (batch := turn.tools):
        get = call.kwargs.get
        batch.started(get("tool_call_id"), get("tool_name", ""), get("args"))


def _observe_dispatch(call: Call) -> Observation:
    tool, arguments = call.argument(0, "function_name"), call.argument(1, "function_args")
    return observe_tool(call, tool, arguments, call.argument(2, "task_id"), call.argument(3, "tool_call_id"))


HOOKS = (Hook("pre_tool_call", _observe_start, "the exact start of each tool call"),)
WITHOUT_MIDDLEWARE = Patch("model_tools", "handle_function_call", _observe_dispatch, "a script's tool calls")
