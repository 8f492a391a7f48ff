"""Where a model call goes: the provider, the model and the server."""

from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

# Hermes's provider names, mapped to the names in the GenAI conventions where those differ.
_PROVIDERS = {
    "azure-foundry": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "kimi-coding": "moonshot_ai",
    "kimi-coding-cn": "moonshot_ai",
    "openai-api": "openai",
    "openai-codex": "openai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
    "xai-oauth": "x_ai",
}
RESPONSES_API = "codex_responses"
MIXTURE_OF_AGENTS = "moa"


class Route(NamedTuple):
    provider: str | None
    model: str
    base_url: str
    api_mode: str | None = None
    api_key: object = None
    """Only passed back to Hermes, which needs it to ask this same server for its prices."""

    def __repr__(self) -> str:
        return f"<route to {self.model}>"


def route_of(agent: Any) -> Route:
    key = getattr(agent, "api_key", None)
    return Route(agent.provider, agent.model, str(agent.base_url or ""), agent.api_mode, key)


def provider_name(provider: str | None) -> str:
    return _PROVIDERS.get(provider, provider) if provider else "unknown"


@lru_cache(maxsize=128)
def server_of(base_url: str) -> tuple[str | None, int | None]:
    try:
        parts = urlsplit(base_url)
        return parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:
        return None, None
