"""``chat`` spans: one for each attempt that the turn loop makes."""

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, SupportsFloat
from urllib.parse import urlsplit

from hermes_tracing.capture import content
from hermes_tracing.capture.arguments import argument
from hermes_tracing.capture.turn import Turn, current_turn, provider_name, turn_of
from hermes_tracing.model import names
from hermes_tracing.model.spans import error_type_of
from hermes_tracing.model.values import Attributes
from hermes_tracing.recording.recorder import OpenSpan
from hermes_tracing.util import clock
from hermes_tracing.util.guard import guard

# The id of the reply that Hermes makes up from what had arrived when a stream broke off.
_BROKEN_STREAM = "partial-stream-stub"
_MIXTURE_OF_AGENTS = "moa"


class _Advice(NamedTuple):
    """What a mixture of agents spent on its advisors, which its reply leaves out and Hermes adds."""

    usage: Any
    cost: SupportsFloat | None


class ModelCall:
    """Its span stays open just after the reply, until Hermes has worked out the cost."""

    __slots__ = ("_api", "_span", "advice", "outcome", "replied_ns", "reported_usage", "usage")

    def __init__(self, turn: Turn, request: object) -> None:
        agent = turn.agent
        self._api = agent.provider, agent.api_mode  # which a fallback changes before this call is settled
        parent = turn.span
        route = parent.session.session_id, agent.provider, agent.model, agent.base_url
        name, attributes = _describe(*route)
        if turn.captures_content:
            with guard:
                attributes = attributes | content.of_request(
                    request, with_instructions=not turn.has_called_model
                )
        turn.has_called_model = True
        self.replied_ns: int | None = None
        self.outcome: Attributes = {}
        self.reported_usage: object = None
        self.usage: Any = None
        """``reported_usage`` as Hermes has read it for its estimate, which saves us doing the same."""
        self.advice: _Advice | None = None
        self._span = OpenSpan(turn.recorder, parent.session, parent.span_id, name, attributes)

    def end(self) -> None:
        if self.reported_usage is not None:
            try:
                usage = self.usage or _normalized(self.reported_usage, *self._api)
                if self.advice:
                    usage += self.advice.usage
                    if names.COST_USD in self.outcome:
                        self.outcome[names.COST_USD] += float(self.advice.cost or 0)
                self.outcome |= _tokens(usage, self.reported_usage)
            except Exception as fault:
                guard.report(fault)
        self._span.end(self.outcome, self.replied_ns)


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
                turn.settle_model_call()
            raise
        try:
            _note_reply(turn, response)
        except Exception as fault:
            guard.report(fault)
        return response

    return call_model


def wrap_cost_estimate(original: Callable[..., Any]) -> Callable[..., Any]:
    """Listens in, because asking for an estimate ourselves might fetch prices over the network.

    The agent's running total would not do: subagents add to it from other threads.
    """

    def estimate_cost(*args: Any, **kwargs: Any) -> Any:
        estimate = original(*args, **kwargs)
        try:
            turn = current_turn()
            call = turn.model_call if turn else None
            # Auxiliary calls are priced too, on threads that have a copy of our context.
            if turn and call and call.replied_ns and turn.thread == threading.get_ident():
                call.usage = argument(args, kwargs, 1, "usage")
                call.outcome[names.COST_STATUS] = estimate.status
                if estimate.amount_usd is not None:
                    call.outcome[names.COST_USD] = float(estimate.amount_usd)
                turn.settle_model_call()
        except Exception as fault:
            guard.report(fault)
        return estimate

    return estimate_cost


def _begin(agent: Any, request: object) -> Turn | None:
    turn = turn_of(agent)
    # The streaming method falls back on the plain one for some providers; that is still one call.
    if turn is None or (turn.model_call and turn.model_call.replied_ns is None):
        return None
    if turn.model_call:
        turn.settle_model_call()
    turn.follow_session()
    turn.model_call = ModelCall(turn, request)
    return turn


def _note_reply(turn: Turn, response: Any) -> None:
    call = turn.model_call
    if call is None:
        return
    call.replied_ns = clock.now_ns()
    choices = getattr(response, "choices", ...)
    if response is None or not choices or getattr(response, "id", None) == _BROKEN_STREAM:
        call.outcome[names.ERROR_TYPE] = names.INVALID_RESPONSE
    elif isinstance(choices, list):
        reason = getattr(choices[0], "finish_reason", None)
        call.outcome[names.FINISH_REASONS] = [reason] if reason else None
    elif reason := getattr(response, "stop_reason", None) or getattr(response, "status", None):
        call.outcome[names.FINISH_REASONS] = [reason]
    call.outcome[names.RESPONSE_MODEL] = getattr(response, "model", None)
    call.reported_usage = getattr(response, "usage", None)
    if turn.agent.provider == _MIXTURE_OF_AGENTS:
        call.advice = _advice_for(turn.agent)
    if turn.captures_content:
        call.outcome |= content.of_response(turn.agent, response)
    if call.reported_usage is None:  # so no estimate will follow
        turn.settle_model_call()


def _advice_for(agent: Any) -> _Advice | None:
    panel = getattr(getattr(agent.client, "chat", None), "completions", None)
    usage = getattr(panel, "_pending_reference_usage", None)
    return _Advice(usage, getattr(panel, "_pending_reference_cost", None)) if usage else None


def _tokens(usage: Any, reported: object) -> Attributes:
    # Older releases look for reasoning tokens only where the Responses API puts them.
    details = getattr(reported, "completion_tokens_details", None)
    return {
        # Hermes's own input_tokens leaves the cached ones out; the conventions include them.
        names.INPUT_TOKENS: usage.prompt_tokens,
        names.OUTPUT_TOKENS: usage.output_tokens,
        names.CACHE_READ_TOKENS: usage.cache_read_tokens,
        names.CACHE_WRITE_TOKENS: usage.cache_write_tokens,
        names.CACHE_CREATION_TOKENS: usage.cache_write_tokens,
        names.REASONING_TOKENS: usage.reasoning_tokens or getattr(details, "reasoning_tokens", None) or 0,
    }


def _normalized(reported: object, provider: str, api_mode: str) -> Any:
    from agent.usage_pricing import normalize_usage

    return normalize_usage(reported, provider=provider, api_mode=api_mode)


@lru_cache(maxsize=128)
def _describe(session_id: str, provider: str, model: str, base_url: object) -> tuple[str, Attributes]:
    """A span's name and first attributes, which all of a session's calls share until it changes model."""
    address, port = _server(str(base_url or ""))
    return f"{names.CHAT} {model}", {
        names.OPERATION: names.CHAT,
        names.CONVERSATION_ID: session_id,
        names.PROVIDER: provider_name(provider),
        names.REQUEST_MODEL: model,
        names.SERVER_ADDRESS: address,
        names.SERVER_PORT: port,
    }


def _server(base_url: str) -> tuple[str | None, int | None]:
    try:
        parts = urlsplit(base_url)
        return parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:
        return None, None
