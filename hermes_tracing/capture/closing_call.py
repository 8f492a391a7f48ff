"""Trace the closing call, with which Hermes asks for a final answer at the iteration limit.

Up to 0.20 that call bypasses the methods that the turn loop uses, so it needs patches of its own.
"""

from functools import partial
from typing import Any

from hermes_tracing.capture.arguments import Function
from hermes_tracing.capture.client_proxy import with_create_wrapped
from hermes_tracing.capture.model_calls import wrap_model_call
from hermes_tracing.capture.turn import Turn, turn_of
from hermes_tracing.util.guard import guard

_SENDERS = {"anthropic_messages": "_anthropic_messages_create", "codex_responses": "_run_codex_stream"}
_CLIENT_GETTER = "_ensure_primary_openai_client"
# The registry lists `_run_codex_stream` separately, because it is also wrapped for every agent.
SHADOWED_METHODS = (_CLIENT_GETTER, _SENDERS["anthropic_messages"])


def wrap_closing_call(original: Function) -> Function:
    def close_turn(self: Any, *args: Any, **kwargs: Any) -> Any:
        turn = shadowed = None
        with guard:
            if turn := turn_of(self):
                turn.is_closing = True
                shadowed = _shadow_sender(turn)
        try:
            return original(self, *args, **kwargs)
        finally:
            if shadowed:
                vars(self).pop(shadowed, None)
            if turn:
                turn.is_closing = False
                with guard:
                    turn.end_model_call()  # Hermes will not estimate this call's cost.

    return close_turn


def _shadow_sender(turn: Turn) -> str | None:
    """Shadow the method that will send the request, and return its name.

    This is done on the agent object rather than its class, because the turn loop uses these methods too.
    """
    agent = turn.agent
    name = _SENDERS.get(agent.api_mode, _CLIENT_GETTER)
    if name in vars(agent) or not (method := getattr(agent, name, None)):
        return None

    def get_client(*args: Any, **kwargs: Any) -> Any:
        return with_create_wrapped(method(*args, **kwargs), observe_create)

    def observe_create(create: Function) -> Function:
        send = _observed(turn, lambda request: create(**request))
        return lambda **request: send(request)

    setattr(agent, name, get_client if name == _CLIENT_GETTER else _observed(turn, method))
    return name


def _observed(turn: Turn, send: Function) -> Function:
    traced = wrap_model_call(lambda _, *args, **kwargs: send(*args, **kwargs))
    return partial(traced, turn.agent)
