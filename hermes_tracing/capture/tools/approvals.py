"""An ``approval`` span for the time that a tool call waits for permission. The command is never recorded."""

import re

from hermes_tracing.capture.hooks import Hook
from hermes_tracing.capture.patching import Call
from hermes_tracing.capture.sessions.turns import current_turn
from hermes_tracing.model import names
from hermes_tracing.recording.recorder import current_span

_WORD = re.compile(r"[a-z_]{1,32}")


def _word(value: object) -> str | None:
    """The value if it is a plain word. Anything else might be content."""
    return value if isinstance(value, str) and _WORD.fullmatch(value) else None


def _observe_request(call: Call) -> None:
    if (turn := current_turn()) and (tool := current_span()):
        # A smart approval that hands the decision to a person sends no response of its own.
        if earlier := turn.approvals.pop(tool.span_id, None):
            earlier.end({})
        surface = {names.APPROVAL_SURFACE: _word(call.kwargs.get("surface"))}
        turn.approvals[tool.span_id] = tool.child(names.APPROVAL, surface)


def _observe_response(call: Call) -> None:
    turn, tool = current_turn(), current_span()
    if turn and tool and (span := turn.approvals.pop(tool.span_id, None)):
        span.end({names.APPROVAL_VERDICT: _word(call.kwargs.get("choice"))})


HOOKS = (
    Hook("pre_approval_request", _observe_request, "approval spans"),
    Hook("post_approval_response", _observe_response, "the verdict of an approval"),
)
