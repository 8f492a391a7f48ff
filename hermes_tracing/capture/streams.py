"""Follow a streamed call from inside: its first chunk, and the attempts that Hermes makes without returning.

Hermes reads a stream on a new thread, which has none of our context, so the turn is found by its agent.
"""

import time
from collections.abc import Callable
from typing import Any

from hermes_tracing.capture.arguments import Function, argument
from hermes_tracing.capture.chat_span import ChatSpan
from hermes_tracing.capture.turn import turn_by_agent
from hermes_tracing.model import names
from hermes_tracing.model.spans import error_type_of
from hermes_tracing.util.guard import guard


def wrap_stream_opened(original: Function) -> Function:
    """Keep Hermes's own record of the attempt, to which it later adds the time of the first chunk."""

    def stream_opened(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            if call := _call_in_flight(self):
                call.stream_timing = argument(args, kwargs, 0, "diag")
        except Exception as fault:
            guard.report(fault)
        return original(self, *args, **kwargs)

    return stream_opened


def wrap_stream_dropped(original: Function) -> Function:
    """Hermes calls this when a stream has failed and it is about to send the request again."""

    def stream_dropped(self: Any, *args: Any, **kwargs: Any) -> Any:
        with guard:
            error = kwargs.get("error")
            _retry(self, error_type_of(error) if error else names.INVALID_RESPONSE)
        return original(self, *args, **kwargs)

    return stream_dropped


def wrap_responses_stream(original: Function) -> Function:
    """The Responses API has a retry loop of its own, which tells nobody. We count its requests instead."""

    def run_stream(self: Any, *args: Any, **kwargs: Any) -> Any:
        responses = None
        with guard:
            responses = _count_requests(self, argument(args, kwargs, 1, "client"))
        try:
            return original(self, *args, **kwargs)
        finally:
            if responses is not None:
                vars(responses).pop("create", None)

    return run_stream


def timing_first_delta(agent: Any, callback: Callable[[], Any] | None) -> Callable[[], Any]:
    """Extend Hermes's ``on_first_delta`` callback, for the APIs whose streams it keeps no record of."""
    started_at = time.time()

    def on_first_delta() -> Any:
        with guard:
            if call := _call_in_flight(agent):
                call.stream_timing = call.stream_timing or {"started_at": started_at}
                call.stream_timing.setdefault("first_chunk_at", time.time())
        return callback() if callback else None

    return on_first_delta


def _count_requests(agent: Any, client: object) -> object:
    """Shadow ``create`` on this request's own client, and return the object that has the shadow."""
    responses: Any = getattr(client, "responses", None)
    if not (_call_in_flight(agent) and hasattr(responses, "__dict__")) or "create" in vars(responses):
        return None
    original, is_retry = responses.create, False

    def create(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_retry
        with guard:
            if is_retry:
                _retry(agent, names.INVALID_RESPONSE)
            is_retry = True
            if call := _call_in_flight(agent):
                call.stream_timing = {"started_at": time.time()}
        return original(*args, **kwargs)

    responses.create = create
    return responses


def _call_in_flight(agent: Any) -> ChatSpan | None:
    turn = turn_by_agent(agent)
    call = turn.model_call if turn else None
    return call if call and call.replied_ns is None else None


def _retry(agent: Any, error_type: str) -> None:
    if turn := turn_by_agent(agent):
        turn.retry_model_call(error_type)
