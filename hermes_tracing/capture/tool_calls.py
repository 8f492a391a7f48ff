"""The wrapper and the two hooks that tell a ``ToolBatch`` what Hermes's tools are doing."""

from collections.abc import Callable
from typing import Any

from hermes_tracing.capture import own_files
from hermes_tracing.capture.arguments import argument
from hermes_tracing.capture.tool_batch import ToolBatch
from hermes_tracing.capture.turn import Turn, current_turn, turn_of
from hermes_tracing.util.guard import guard


def wrap_tool_batch(original: Callable[..., Any]) -> Callable[..., Any]:
    def execute_tools(self: Any, *args: Any, **kwargs: Any) -> Any:
        turn, messages = None, []
        try:
            messages = argument(args, kwargs, 1, "messages")
            if turn := turn_of(self):
                if turn.model_call:
                    turn.end_model_call()
                requested = argument(args, kwargs, 0, "assistant_message").tool_calls
                if turn.has_unknown_tool:
                    turn.record_rejected_calls([call.id for call in requested])
                turn.unanswered_reply = None
                turn.tools = ToolBatch(turn.span, requested, messages)
        except Exception as fault:
            guard.report(fault)
        error = None
        try:
            return original(self, *args, **kwargs)
        except BaseException as raised:
            error = raised
            raise
        finally:
            try:
                if turn:
                    _finish(turn, messages, error)
            except Exception as fault:
                guard.report(fault)
            error = None  # Break the reference cycle between this frame and the traceback.

    return execute_tools


def wrap_repair_tool_name(original: Callable[..., Any]) -> Callable[..., Any]:
    """Hermes calls this for a tool that does not exist. From 0.19 it still runs the reply's other calls."""

    def repair_tool_name(self: Any, *args: Any, **kwargs: Any) -> Any:
        name = original(self, *args, **kwargs)
        with guard:
            if not name and (turn := turn_of(self)):
                turn.has_unknown_tool = True
        return name

    return repair_tool_name


def _finish(turn: Turn, messages: list[Any], error: BaseException | None) -> None:
    batch, turn.tools = turn.tools, None
    while turn.approvals:
        turn.approvals.popitem()[1].end({})
    if batch:
        batch.close(error)
    # Save a review after every batch: its daemon thread dies with the process, often just after an edit.
    if turn.is_review:
        own_files.save(turn.agent, turn.traced, messages)


# A hook must return None, because Hermes acts on any other value, and must not raise, because that can block
# the tool. Taking only **call is faster than matching Hermes's dozen keywords against named parameters.


def before_tool(**call: Any) -> None:
    try:
        if (turn := current_turn()) and (batch := turn.tools):
            batch.started(call.get("tool_call_id", ""), call.get("tool_name", ""), call.get("args"))
    except Exception as fault:
        guard.report(fault)


def after_tool(**call: Any) -> None:
    try:
        if (turn := current_turn()) and (batch := turn.tools):
            batch.ended(call.get("tool_call_id", ""), call.get("result"), call.get("status", ""))
    except Exception as fault:
        guard.report(fault)
