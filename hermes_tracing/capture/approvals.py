"""An ``approval`` span for the time that a tool call waits for permission. The command is never recorded."""

from typing import Any

from hermes_tracing.capture.turn import current_turn
from hermes_tracing.hermes.tool_results import label
from hermes_tracing.model import names
from hermes_tracing.recording.recorder import current_span
from hermes_tracing.util.guard import guard


def before_approval(**request: Any) -> None:
    with guard:
        if (turn := current_turn()) and (tool := current_span()):
            # A smart approval that hands the decision to a person sends no response of its own.
            if earlier := turn.approvals.pop(tool.span_id, None):
                earlier.end({})
            surface = {names.APPROVAL_SURFACE: label(request.get("surface"))}
            turn.approvals[tool.span_id] = tool.child(names.APPROVAL, surface)


def after_approval(**response: Any) -> None:
    with guard:
        turn, tool = current_turn(), current_span()
        if turn and tool and (span := turn.approvals.pop(tool.span_id, None)):
            span.end({names.APPROVAL_VERDICT: label(response.get("choice"))})
