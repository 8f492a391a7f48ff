"""Spans for the tool calls that Hermes rejects before it runs any tool.

It does so when a tool does not exist or the arguments do not parse. No hook fires for these calls, so we read
them from the model's reply.
"""

from collections.abc import Collection
from typing import Any

from hermes_tracing.capture import tool_spans
from hermes_tracing.hermes.tool_results import safe_tool_name, unwrap_call
from hermes_tracing.model import names
from hermes_tracing.recording.recorder import OpenSpan


def record(parent: OpenSpan, agent: Any, response: Any, accepted_ids: Collection[str] = ()) -> None:
    choices = getattr(response, "choices", None)
    if isinstance(choices, list) and not getattr(getattr(choices[0], "message", None), "tool_calls", None):
        return  # The usual end of a turn, which needs no parsing.
    try:
        reply = agent._get_transport().normalize_response(response)
    except Exception:  # The reply is malformed, and so asks for no tool.
        return
    for call in reply.tool_calls or ():
        if call.id not in accepted_ids:
            tool, arguments = unwrap_call(call.name, call.arguments)
            tool = safe_tool_name(tool)
            span = tool_spans.start(parent, tool, call.id, arguments)
            tool_spans.end(span, tool, arguments, None, names.TOOL_NOT_RUN)
