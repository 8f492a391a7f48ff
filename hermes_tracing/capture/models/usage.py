"""Read what a provider's own usage says, beyond what Hermes takes from it."""

from dataclasses import replace
from typing import Any

from hermes_tracing.capture.models.routes import Route

_TICKS_PER_DOLLAR = 1e10
# Anthropic charges twice the price of input to cache it for an hour. Hermes assumes five minutes, at 1.25.
_HOURLY_CACHE_SURCHARGE = 0.75


def fields_of(reported: object) -> dict[str, Any]:
    """Asking an SDK's object for an attribute that it lacks is slow, and most of these are usually absent."""
    if isinstance(reported, dict):
        return reported
    return getattr(reported, "__dict__", {}) | (getattr(reported, "__pydantic_extra__", None) or {})


def normalized(reported: object, route: Route) -> Any:
    """Hermes's ``CanonicalUsage``."""
    from agent.usage_pricing import normalize_usage

    # Hermes converts the reply to an auxiliary call to OpenAI's form, whichever provider gave it.
    provider = route.provider if route.api_mode else None
    return normalize_usage(reported, provider=provider, api_mode=route.api_mode)


def completed(usage: Any, fields: dict[str, Any], route: Route) -> Any:
    """``usage`` with the tokens that Hermes missed. It is the same object if that changes no price."""
    reasoning, total = reasoning_tokens(usage, fields), fields.get("total_tokens")
    uncounted = (
        total - usage.prompt_tokens - usage.output_tokens if isinstance(total, int) and total else None
    )
    if not reasoning and uncounted and uncounted > 0 and _is_gemini(route):
        # Gemini's thinking reaches us only as a part of the total, before 0.22 and through its OpenAI API.
        reasoning = uncounted
    # Most providers count reasoning as part of the output, but some, such as xAI, count it separately.
    if reasoning and (reasoning > usage.output_tokens if uncounted is None else reasoning == uncounted):
        usage = replace(usage, output_tokens=usage.output_tokens + reasoning, reasoning_tokens=reasoning)
    if not usage.cache_write_tokens and (
        written := _count(fields, "input_tokens_details", "cache_write_tokens")
    ):
        usage = replace(usage, input_tokens=max(0, usage.input_tokens - written), cache_write_tokens=written)
    return usage


def reasoning_tokens(usage: Any, fields: dict[str, Any]) -> int:
    """Older releases look only where the Responses API puts them."""
    return int(
        usage.reasoning_tokens
        or _count(fields, "completion_tokens_details", "reasoning_tokens")
        or _count(fields, "output_tokens_details", "thinking_tokens")
    )


def for_pricing(usage: Any, fields: dict[str, Any]) -> Any:
    """The tokens for which Hermes's price list gives the true cost. They are not the ones to record."""
    if hourly := _count(fields, "cache_creation", "ephemeral_1h_input_tokens"):
        return replace(usage, input_tokens=usage.input_tokens + round(hourly * _HOURLY_CACHE_SURCHARGE))
    return usage


def billed_cost(fields: dict[str, Any]) -> float | None:
    """US dollars, if the provider states what it charged, as OpenRouter and xAI do."""
    if (cost := _amount(fields.get("cost"))) is None:
        ticks = _amount(fields.get("cost_in_usd_ticks"))
        return None if ticks is None else ticks / _TICKS_PER_DOLLAR
    if not fields.get("is_byok"):
        return cost
    # With the user's own key, `cost` is only OpenRouter's fee, and the model's provider bills the rest.
    upstream = _amount(fields_of(fields.get("cost_details")).get("upstream_inference_cost"))
    return None if upstream is None else cost + upstream


def _is_gemini(route: Route) -> bool:
    return (
        route.provider == "gemini" or "gemini" in route.model.lower() or ".googleapis.com" in route.base_url
    )


def _count(fields: dict[str, Any], group: str, name: str) -> int:
    details = fields.get(group)
    value = details and fields_of(details).get(name)
    return value if isinstance(value, int) and value > 0 else 0


def _amount(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if 0 <= value < 1e18 else None
