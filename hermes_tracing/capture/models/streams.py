"""Follow a streamed call from inside: its first chunk, and the attempts that Hermes makes without returning.

Hermes reads a stream on a new thread, which has none of our context, so the turn is found by its agent.
"""

import time
from collections.abc import Callable
from typing import Any

from hermes_tracing.capture.models.chat_span import ChatSpan
from hermes_tracing.capture.patching import Call, Function, Observation, around, of_agent
from hermes_tracing.capture.sessions.turns import turn_by_agent
from hermes_tracing.model import names
from hermes_tracing.model.spans import error_type_of


def timing_first_delta(agent: Any, callback: Callable[[], Any] | None) -> Function:
    """Extend Hermes's ``on_first_delta`` callback, for the APIs whose streams it keeps no record of."""
    started_at = time.time()

    def observe_first_delta(_: Call) -> None:
        if attempt := _attempt_in_flight(agent):
            attempt.stream_timing = attempt.stream_timing or {"started_at": started_at}
            attempt.stream_timing.setdefault("first_chunk_at", time.time())

    return around(observe_first_delta, callback or (lambda: None))


def _observe_stream_opened(call: Call) -> None:
    """Keep Hermes's own record of the attempt, to which it later adds the time of the first chunk."""
    if attempt := _attempt_in_flight(call.instance):
        attempt.stream_timing = call.argument(1, "diag")


def _observe_stream_dropped(call: Call) -> None:
    """A stream has failed, and Hermes is about to send the request again."""
    error = call.kwargs.get("error")
    _retry(call.instance, error_type_of(error) if error else names.INVALID_RESPONSE)


def _observe_responses_stream(call: Call) -> Observation:
    """The Responses API has a retry loop of its own, which tells nobody. We count its requests instead."""
    agent, is_retry = call.instance, False
    responses: Any = getattr(call.argument(2, "client"), "responses", None)
    if not (_attempt_in_flight(agent) and hasattr(responses, "__dict__")) or "create" in vars(responses):
        return

    def observe_request(_: Call) -> None:
        nonlocal is_retry
        if is_retry:
            _retry(agent, names.INVALID_RESPONSE)
        is_retry = True
        if attempt := _attempt_in_flight(agent):
            attempt.stream_timing = {"started_at": time.time()}

    responses.create = around(observe_request, responses.create)  # The client is this request's own.
    yield
    vars(responses).pop("create", None)


def _attempt_in_flight(agent: Any) -> ChatSpan | None:
    turn = turn_by_agent(agent)
    attempt = turn.model_call if turn else None
    return attempt if attempt and attempt.replied_ns is None else None


def _retry(agent: Any, error_type: str) -> None:
    if turn := turn_by_agent(agent):
        turn.retry_model_call(error_type)


_ATTEMPTS = "a chat span for each attempt at a streamed call"
PATCHES = (
    of_agent("_stream_diag_capture_response", _observe_stream_opened, "the time to the first chunk"),
    of_agent("_emit_stream_drop", _observe_stream_dropped, _ATTEMPTS),
    of_agent("_run_codex_stream", _observe_responses_stream, _ATTEMPTS),
)
