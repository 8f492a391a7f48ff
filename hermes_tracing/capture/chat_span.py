"""The ``chat`` span of one model call: its route, reply, tokens and cost."""

from functools import lru_cache
from typing import Any, NamedTuple, SupportsFloat
from urllib.parse import urlsplit

from hermes_tracing.model import names
from hermes_tracing.model.values import Attributes
from hermes_tracing.recording.recorder import OpenSpan
from hermes_tracing.util import clock
from hermes_tracing.util.guard import guard

# When a stream breaks off, Hermes builds a reply from what had arrived and gives it this id.
_BROKEN_STREAM = "partial-stream-stub"
_MIXTURE_OF_AGENTS = "moa"

# Hermes's provider names, mapped to the names in the GenAI conventions where those differ.
_PROVIDERS = {
    "azure-foundry": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "openai-api": "openai",
    "openai-codex": "openai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
    "xai-oauth": "x_ai",
}


class MoaReferenceUsage(NamedTuple):
    """What the reference models of a mixture of agents used. Hermes adds it to the reply's own usage."""

    usage: Any
    cost: SupportsFloat | None


class ChatSpan:
    """The span stays open briefly after the reply, until Hermes has estimated the call's cost."""

    __slots__ = ("_api", "_references", "_span", "_usage", "outcome", "replied_ns", "reported_usage")

    def __init__(self, agent: Any, parent: OpenSpan, content: Attributes | None) -> None:
        # Saved now, because a fallback to another provider changes both before the span ends.
        self._api = agent.provider, agent.api_mode
        name, attributes = _describe(parent.session.session_id, agent.provider, agent.model, agent.base_url)
        self.replied_ns: int | None = None
        self.outcome: Attributes = {}
        self.reported_usage: object = None
        self._usage: Any = None
        self._references: MoaReferenceUsage | None = None
        self._span = parent.child(name, attributes | content if content else attributes)

    def note_reply(self, agent: Any, response: Any) -> None:
        self.replied_ns = clock.now_ns()
        choices = getattr(response, "choices", ...)
        if response is None or not choices or getattr(response, "id", None) == _BROKEN_STREAM:
            self.outcome[names.ERROR_TYPE] = names.INVALID_RESPONSE
        elif isinstance(choices, list):
            reason = getattr(choices[0], "finish_reason", None)
            self.outcome[names.FINISH_REASONS] = [reason] if reason else None
        elif reason := getattr(response, "stop_reason", None) or getattr(response, "status", None):
            self.outcome[names.FINISH_REASONS] = [reason]
        self.outcome[names.RESPONSE_MODEL] = getattr(response, "model", None)
        self.reported_usage = getattr(response, "usage", None)
        if agent.provider == _MIXTURE_OF_AGENTS:
            self._references = _reference_usage(agent)

    def note_estimate(self, estimate: Any, usage: Any) -> None:
        """``usage`` is Hermes's normalised form of ``reported_usage``, which saves us normalising it."""
        self._usage = usage
        self.outcome[names.COST_STATUS] = estimate.status
        if estimate.amount_usd is not None:
            self.outcome[names.COST_USD] = float(estimate.amount_usd)

    def end(self) -> None:
        if self.reported_usage is not None:
            try:
                usage = self._usage or _normalized(self.reported_usage, *self._api)
                if self._references:
                    usage += self._references.usage
                    if names.COST_USD in self.outcome:
                        self.outcome[names.COST_USD] += float(self._references.cost or 0)
                self.outcome |= _tokens(usage, self.reported_usage)
            except Exception as fault:
                guard.report(fault)
        self._span.end(self.outcome, self.replied_ns)


def provider_name(provider: str | None) -> str:
    return _PROVIDERS.get(provider, provider) if provider else "unknown"


def _reference_usage(agent: Any) -> MoaReferenceUsage | None:
    completions = getattr(getattr(agent.client, "chat", None), "completions", None)
    usage = getattr(completions, "_pending_reference_usage", None)
    return MoaReferenceUsage(usage, getattr(completions, "_pending_reference_cost", None)) if usage else None


def _tokens(usage: Any, reported: object) -> Attributes:
    # Older releases look for reasoning tokens only where the Responses API puts them.
    details = getattr(reported, "completion_tokens_details", None)
    return {
        # The conventions count cached tokens as input. Hermes's input_tokens does not; prompt_tokens does.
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
    """The span's name and first attributes. Cached, since they only change with the session or model."""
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
