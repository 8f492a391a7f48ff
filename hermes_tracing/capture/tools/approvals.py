"""An ``approval`` span for the time that a tool call waits for permission. The command is never recorded."""

import re
from contextvars import ContextVar

from hermes_tracing.capture.hooks import Hook
from hermes_tracing.capture.patching import Call, Observation, Patch, bound
from hermes_tracing.capture.sessions.turns import current_turn
from hermes_tracing.model import local_names, names
from hermes_tracing.model.causes import Person
from hermes_tracing.model.values import Attributes
from hermes_tracing.recording.recorder import current_span

_WORD = re.compile(r"[a-z_]{1,32}")
_sender: ContextVar[Person | None] = ContextVar("hermes_tracing.answerer", default=None)


class _Answer(str):
    """Hermes's word for an answer, together with who gave it.

    Hermes hands this very object to the calls that it answers, on their own threads. So each gets the right
    person, even when several calls wait in one chat.
    """

    person: Person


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
        choice = call.kwargs.get("choice")
        attributes: Attributes = {names.APPROVAL_VERDICT: _word(choice)}
        if isinstance(choice, _Answer):
            attributes[local_names.APPROVER_ID], attributes[local_names.APPROVER_NAME] = choice.person
            if span.recorder.settings.capture_people:
                attributes[names.USER_ID] = choice.person.id
        span.end(attributes)


def _observe_command(call: Call) -> Observation:
    """The gateway handles /approve and /deny, and a plain yes or no, with these commands."""
    source = call.argument(1, "event").source
    name = source.user_name if isinstance(source.user_name, str) else None
    with bound(_sender, Person(str(source.user_id), name) if source.user_id else None):
        yield


def _observe_answer(call: Call) -> None:
    if (person := _sender.get()) and len(call.args) > 1 and isinstance(call.args[1], str):
        answer = _Answer(call.args[1])
        answer.person = person
        call.args = (call.args[0], answer, *call.args[2:])


_WHO = "who answered a request for approval"
PATCHES = (
    Patch("gateway.run", "GatewayRunner._handle_approve_command", _observe_command, _WHO),
    Patch("gateway.run", "GatewayRunner._handle_deny_command", _observe_command, _WHO),
    Patch("tools.approval", "resolve_gateway_approval", _observe_answer, _WHO),
)
HOOKS = (
    Hook("pre_approval_request", _observe_request, "approval spans"),
    Hook("post_approval_response", _observe_response, "the verdict of an approval"),
)
