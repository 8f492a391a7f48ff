"""Trace the closing call, which up to 0.20 bypasses the methods that the turn loop uses."""

from functools import partial

from hermes_tracing.capture.legacy.client_proxy import with_create_observed
from hermes_tracing.capture.models import calls
from hermes_tracing.capture.models.routes import RESPONSES_API
from hermes_tracing.capture.patching import Call, Observation, around
from hermes_tracing.capture.sessions.turns import Turn, turn_of

_SENDING_METHODS = {"anthropic_messages": "_anthropic_messages_create", RESPONSES_API: "_run_codex_stream"}
_CLIENT_GETTER = "_ensure_primary_openai_client"


def _observe_closing_call(call: Call) -> Observation:
    """Shadow the method that will send the request, on this agent alone: the turn loop uses it too."""
    agent = call.instance
    turn, name = turn_of(agent), _SENDING_METHODS.get(agent.api_mode, _CLIENT_GETTER)
    if turn is None:
        return
    is_shadowed = name not in vars(agent)
    if is_shadowed:
        observer = partial(_observe_client if name == _CLIENT_GETTER else _observe_request, turn)
        setattr(agent, name, around(observer, getattr(agent, name)))
    try:
        yield from calls.observe_closing_call(call)
    finally:
        if is_shadowed:
            vars(agent).pop(name, None)


def _observe_client(turn: Turn, call: Call) -> Observation:
    yield
    call.result = with_create_observed(call.result, partial(_observe_request, turn))


def _observe_request(turn: Turn, call: Call) -> Observation | None:
    return calls.observe_request(turn, call, call.argument(0, "api_kwargs") or call.kwargs)


PATCHES = (calls.CLOSING_CALL._replace(observer=_observe_closing_call, gives="the closing call"),)
