"""Wrap Hermes's model calls, so that each attempt of the turn loop gets a ``chat`` span."""

import threading
from typing import Any

from hermes_tracing.capture import auxiliary_calls, content, shared_context, streams
from hermes_tracing.capture.arguments import Function, argument
from hermes_tracing.capture.chat_span import ChatSpan, MoaReferenceUsage
from hermes_tracing.capture.routes import MIXTURE_OF_AGENTS, RESPONSES_API, route_of
from hermes_tracing.capture.turn import Turn, current_turn, turn_by_agent, turn_of
from hermes_tracing.model import names
from hermes_tracing.model.spans import error_type_of
from hermes_tracing.model.values import Attributes
from hermes_tracing.util.guard import guard

# Hermes records the first chunk of other APIs itself.
_UNTIMED_APIS = (RESPONSES_API, "bedrock_converse")


def wrap_streamed_call(original: Function) -> Function:
    return wrap_model_call(original, is_streamed=True)


def wrap_model_call(original: Function, is_streamed: bool = False) -> Function:
    def call_model(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            turn = _begin(self, argument(args, kwargs, 0, "api_kwargs"), is_streamed)
            if turn and self.api_mode in _UNTIMED_APIS and "on_first_delta" in kwargs:
                kwargs["on_first_delta"] = streams.timing_first_delta(self, kwargs["on_first_delta"])
        except Exception as fault:
            guard.report(fault)
            turn = None
        if turn is None:
            return original(self, *args, **kwargs)
        try:
            response = original(self, *args, **kwargs)
        except BaseException as error:
            with guard:
                if turn.is_closing:
                    # Hermes turns this error into the turn's answer and reports success.
                    turn.error_type = names.TURN_FAILED
                turn.fail_model_call(error_type_of(error))
            raise
        try:
            _note_reply(turn, response)
        except Exception as fault:
            guard.report(fault)
        return response

    return call_model


def wrap_request_client(original: Function) -> Function:
    """Hermes builds a request's client on a thread that ends with the request, and that up to 0.19 has no
    context. Sharing the turn's span there lets an instrumented HTTP client join the trace.
    """

    def request_client(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            turn = turn_by_agent(self)
            if turn and turn.traced.recorder.settings.share_context and not current_turn():
                shared_context.make_current(turn.traced.recorder, turn.locate)
        except Exception as fault:
            guard.report(fault)
        return original(self, *args, **kwargs)

    return request_client


def wrap_cost_estimate(original: Function) -> Function:
    """Record Hermes's own estimate. Asking for one on this thread might fetch prices over the network.

    The agent's running total cannot be used instead, because subagents add to it from other threads.
    """

    def estimate_cost(*args: Any, **kwargs: Any) -> Any:
        estimate = original(*args, **kwargs)
        try:
            turn = current_turn()
            call = turn.model_call if turn else None
            if auxiliary := auxiliary_calls.running_call.get():
                auxiliary.note_estimate(estimate, argument(args, kwargs, 1, "usage"))
            # Check the thread: Hermes also prices other calls, on threads with a copy of our context.
            elif turn and call and call.replied_ns and turn.thread == threading.get_ident():
                call.note_estimate(estimate, argument(args, kwargs, 1, "usage"))
                turn.end_model_call()
        except Exception as fault:
            guard.report(fault)
        return estimate

    return estimate_cost


def _begin(agent: Any, request: object, is_streamed: bool) -> Turn | None:
    turn = turn_of(agent)
    if turn is None:
        return None
    is_streamed = is_streamed or agent.api_mode == RESPONSES_API
    if call := turn.model_call:
        # One wrapped method may call another, as the streaming one does when it cannot stream.
        if call.replied_ns is None:
            call.outcome[names.REQUEST_STREAM] = is_streamed
            return None
        turn.end_model_call()
    if turn.unanswered_reply is not None:
        turn.record_rejected_calls()
    turn.follow_session()
    more: Attributes = {names.REQUEST_STREAM: is_streamed}
    if turn.is_compacted:
        more[names.COMPACTED] = True
    if turn.captures_content:
        with guard:
            more |= content.of_request(request, with_instructions=not turn.has_called_model)
    turn.has_called_model = True
    turn.model_call = ChatSpan(turn.span, route_of(agent), more)
    return turn


def _note_reply(turn: Turn, response: Any) -> None:
    call = turn.model_call
    if call is None:
        return
    call.note_reply(response)
    if names.ERROR_TYPE not in call.outcome and not turn.is_closing:
        turn.unanswered_reply = response
    if call.route.provider == MIXTURE_OF_AGENTS:
        call.references = _reference_usage(turn.agent)
    if turn.captures_content:
        call.outcome |= content.of_response(turn.agent, response)
    if call.reported_usage is None:  # Without usage, Hermes will not estimate a cost.
        turn.end_model_call()


def _reference_usage(agent: Any) -> MoaReferenceUsage | None:
    completions = getattr(getattr(agent.client, "chat", None), "completions", None)
    usage = getattr(completions, "_pending_reference_usage", None)
    return MoaReferenceUsage(usage, getattr(completions, "_pending_reference_cost", None)) if usage else None
