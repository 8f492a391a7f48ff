"""The ``execute_tool`` spans of one batch: the tool calls that the model asked for in a single reply.

The reply says which calls there are, and the transcript says how each one ended. Hermes's middleware and
hooks add exact times but are not enough alone: before 0.16 they lack call ids, and some calls reach neither.
"""

import threading
from typing import Any

from hermes_tracing.capture.tools import spans
from hermes_tracing.hermes.tool_results import parse_arguments, unwrap_call
from hermes_tracing.model import names
from hermes_tracing.model.spans import error_type_of
from hermes_tracing.recording.recorder import OpenSpan

_ERROR_BY_STATUS = {
    "blocked": names.TOOL_NOT_RUN,
    "cancelled": names.INTERRUPTED,
    "timeout": names.TOOL_TIMEOUT,
}


class ToolCall:
    __slots__ = ("arguments", "id", "returned_ns", "span", "tool")

    def __init__(self, requested: Any) -> None:
        self.id = requested.id
        self.tool, self.arguments = unwrap_call(requested.function.name, requested.function.arguments)
        self.span: OpenSpan | None = None
        self.returned_ns: int | None = None


class ToolBatch:
    def __init__(self, parent: OpenSpan, requested: list[Any], messages: list[Any]) -> None:
        self._parent = parent
        self._unfinished = list(map(ToolCall, requested))
        self._messages = messages
        self._first_result = len(messages)
        # Parallel tool calls start and end on their own threads.
        self._mutex = threading.RLock()

    def newest_open_span(self) -> OpenSpan | None:
        return next((call.span for call in reversed(self._unfinished) if call.span), None)

    def started(self, call_id: str | None, tool: str, arguments: object) -> ToolCall | None:
        """Hermes may announce one call more than once."""
        with self._mutex:
            if len(self._messages) > self._first_result:
                self._end_answered()
            for call in self._unfinished:
                if call.id == call_id if call_id else call.span is None and _is_same(call, tool, arguments):
                    if call.span is None:
                        # This is what really runs, after any rewriting by Hermes or a plugin.
                        call.tool, call.arguments = tool, arguments
                        self._start(call)
                    return call
        return None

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

    def _start(self, call: ToolCall) -> OpenSpan:
        call.span = spans.start(self._parent, call.tool, call.id, call.arguments)
        return call.span

    def _end(self, call: ToolCall, result: object, error_type: str | None) -> None:
        self._unfinished.remove(call)
        span = call.span or self._start(call)
        spans.end(span, call.tool, call.arguments, result, error_type, call.returned_ns)


def _is_same(call: ToolCall, tool: str, arguments: object) -> bool:
    # Compare the arguments too: a script run by one tool may call other tools, which also fire the hooks.
    return call.tool == tool and parse_arguments(call.arguments) == arguments
