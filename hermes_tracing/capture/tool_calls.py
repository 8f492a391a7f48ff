"""``execute_tool`` spans.

The batch that the model asked for says which calls there are, and the transcript says how each ended. The
hooks add exact times where they fire: before 0.16 they lack ids, and several tools get no closing one.
"""

from collections.abc import Callable
from typing import Any

from hermes_tracing.capture import content, own_files
from hermes_tracing.capture.arguments import argument
from hermes_tracing.capture.turn import Turn, current_turn, turn_of
from hermes_tracing.hermes.tool_results import describe_call, describe_result, parse_arguments
from hermes_tracing.model import names
from hermes_tracing.model.spans import error_type_of
from hermes_tracing.recording.recorder import OpenSpan
from hermes_tracing.util.guard import guard

_ERROR_BY_STATUS = {
    "blocked": names.TOOL_NOT_RUN,
    "cancelled": names.INTERRUPTED,
    "timeout": names.TOOL_TIMEOUT,
}


class _Call:
    __slots__ = ("arguments", "id", "span", "tool")

    def __init__(self, requested: Any) -> None:
        self.id = requested.id
        self.tool: str = requested.function.name
        self.arguments: object = requested.function.arguments
        self.span: OpenSpan | None = None


class ToolBatch:
    def __init__(self, turn: Turn, requested: list[Any], messages: list[Any]) -> None:
        self._parent = turn.span
        self._captures = turn.captures_content
        self._unfinished = list(map(_Call, requested))
        self._messages = messages
        self._first_result = len(messages)
        self._mutex = turn.mutex

    def newest_open_span(self) -> OpenSpan | None:
        return next((call.span for call in reversed(self._unfinished) if call.span), None)

    def started(self, call_id: str, tool: str, arguments: object) -> None:
        with self._mutex:
            if len(self._messages) > self._first_result:
                self._end_answered()
            for call in self._unfinished:
                if call.span is None and (call.id == call_id if call_id else _is_same(call, tool, arguments)):
                    # Hermes may have unwrapped a call that the model made through its tool search.
                    call.tool, call.arguments = tool, arguments
                    self._start(call)
                    return

    def ended(self, call_id: str, result: object, status: str) -> None:
        with self._mutex:
            for call in self._unfinished:
                if call_id and call.id == call_id:
                    self._end(call, result, _ERROR_BY_STATUS.get(status))
                    return

    def close(self, error: BaseException | None) -> None:
        if not self._unfinished:
            return
        with self._mutex:
            self._end_answered()
            for call in list(self._unfinished):
                self._end(call, None, error_type_of(error) if error else names.TOOL_NOT_RUN)

    def _end_answered(self) -> None:
        for message in self._messages[self._first_result :]:
            self._first_result += 1
            for call in self._unfinished:
                if message.get("role") == "tool" and message.get("tool_call_id") == call.id:
                    self._end(call, message.get("content"), None)
                    break

    def _start(self, call: _Call) -> OpenSpan:
        attributes = describe_call(call.tool, call.id, call.arguments)
        if self._captures:
            with guard:
                attributes |= content.of_tool_arguments(call.arguments)
        call.span = self._parent.child(f"{names.TOOL} {call.tool}", attributes)
        return call.span

    def _end(self, call: _Call, result: object, error_type: str | None) -> None:
        self._unfinished.remove(call)
        span = call.span or self._start(call)
        attributes = describe_result(call.tool, result)
        if error_type:
            attributes[names.ERROR_TYPE] = error_type
        if self._captures:
            with guard:
                attributes |= content.of_tool_result(result)
        span.end(attributes)


def _is_same(call: _Call, tool: str, arguments: object) -> bool:
    # By arguments too, since a script run by one tool may call others, and those fire the hooks as well.
    return call.tool == tool and parse_arguments(call.arguments) == arguments


def wrap_tool_batch(original: Callable[..., Any]) -> Callable[..., Any]:
    def execute_tools(agent: Any, *args: Any, **kwargs: Any) -> Any:
        turn, messages = None, []
        try:
            messages = argument(args, kwargs, 1, "messages")
            if turn := turn_of(agent):
                if turn.model_call:
                    turn.settle_model_call()
                turn.tools = ToolBatch(
                    turn, argument(args, kwargs, 0, "assistant_message").tool_calls, messages
                )
        except Exception as fault:
            guard.report(fault)
        try:
            result = original(agent, *args, **kwargs)
        except BaseException as error:
            _finish(turn, messages, error)
            raise
        _finish(turn, messages, None)
        return result

    return execute_tools


def _finish(turn: Turn | None, messages: list[Any], error: BaseException | None) -> None:
    if turn is None:
        return
    batch, turn.tools = turn.tools, None
    try:
        if batch:
            batch.close(error)
        # A review dies with its process, often just after the edit that someone will ask about.
        if turn.is_review:
            own_files.save(turn.agent, turn.state, messages)
    except Exception as fault:
        guard.report(fault)


# Hooks return None, because Hermes acts on anything else, and never raise, because that can block the tool.
# They name no parameters, since matching a dozen keywords against those is slower than looking up three.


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
