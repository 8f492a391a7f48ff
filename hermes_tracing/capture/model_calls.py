"""Wrap Hermes's model calls, so that each attempt of the turn loop gets a ``chat`` span."""

import threading
from collections.abc import Callable
from typing import Any

from hermes_tracing.capture import content
from hermes_tracing.capture.arguments import argument
from hermes_tracing.capture.chat_span import ChatSpan
from hermes_tracing.capture.turn import Turn, current_turn, turn_of
from hermes_tracing.model import names
from hermes_tracing.model.spans import error_type_of
from hermes_tracing.util.guard import guard


def wrap_model_call(original: Callable[..., Any]) -> Callable[..., Any]:
    def call_model(agent: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            turn = _begin(agent, argument(args, kwargs, 0, "api_kwargs"))
        except Exception as fault:
            guard.report(fault)
            turn = None
        if turn is None:
            return original(agent, *args, **kwargs)
        try:
            response = original(agent, *args, **kwargs)
        except BaseException as error:
            with guard:
                if turn.model_call:
                    turn.model_call.outcome[names.ERROR_TYPE] = error_type_of(error)
                if turn.is_closing:
                    # Hermes turns this error into the turn's answer and reports success.
                    turn.error_type = names.TURN_FAILED
                turn.end_model_call()
            raise
        try:
            _note_reply(turn, response)
        except Exception as fault:
            guard.report(fault)
        return response

    return call_model


def wrap_cost_estimate(original: Callable[..., Any]) -> Callable[..., Any]:
    """Record Hermes's own estimate. Asking for one ourselves might fetch prices over the network.

    The agent's running total cannot be used instead, because subagents add to it from other threads.
    """

    def estimate_cost(*args: Any, **kwargs: Any) -> Any:
        estimate = original(*args, **kwargs)
        try:
            turn = current_turn()
            call = turn.model_call if turn else None
            # Check the thread: Hermes also prices auxiliary calls, on threads with a copy of our context.
            if turn and call and call.replied_ns and turn.thread == threading.get_ident():
                call.note_estimate(estimate, argument(args, kwargs, 1, "usage"))
                turn.end_model_call()
        except Exception as fault:
            guard.report(fault)
        return estimate

    return estimate_cost


def _begin(agent: Any, request: object) -> Turn | None:
    turn = turn_of(agent)
    # One wrapped method may call another, as the streaming one does for some providers. That is one call.
    if turn is None or (turn.model_call and turn.model_call.replied_ns is None):
        return None
    if turn.model_call:
        turn.end_model_call()
    turn.follow_session()
    captured = None
    if turn.captures_content:
        with guard:
            captured = content.of_request(request, with_instructions=not turn.has_called_model)
    turn.has_called_model = True
    turn.model_call = ChatSpan(agent, turn.span, captured)
    return turn


def _note_reply(turn: Turn, response: Any) -> None:
    call = turn.model_call
    if call is None:
        return
    call.note_reply(turn.agent, response)
    if turn.captures_content:
        call.outcome |= content.of_response(turn.agent, response)
    if call.reported_usage is None:  # Without usage, Hermes will not estimate a cost.
        turn.end_model_call()
