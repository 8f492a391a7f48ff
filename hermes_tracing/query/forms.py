"""The JSON forms of times, names and spend, which every answer shares."""

from typing import NamedTuple

from hermes_tracing.history.home import Named
from hermes_tracing.model.spend import Spend
from hermes_tracing.model.values import Json
from hermes_tracing.util.text import counted

_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")


def named_json(key: str, named: Named | None) -> Json:
    return {key: named and named.id, f"{key}_name": named and named.name}


def cost_sources(spend: Spend) -> list[str]:
    counts = {"provider": spend.provider_priced_calls, "prices": spend.own_price_calls}
    counts["hermes"] = spend.priced_calls - sum(counts.values())
    return [source for source, calls in counts.items() if calls]


def cost_source_note(spend: Spend) -> str | None:
    match cost_sources(spend):
        case ["hermes"]:
            return "Cost is Hermes's estimate."
        case ["prices"]:
            return "Cost is from tracing.prices."
        case ["provider"]:
            return "Cost is what the provider billed."
        case ["provider", *_]:
            calls = counted(spend.provider_priced_calls, "call")
            return f"Cost is what the provider billed for {calls}, and an estimate for the rest."
        case [_, _]:
            calls = counted(spend.own_price_calls, "call")
            return f"Cost is from tracing.prices for {calls}, and Hermes's estimate for the rest."
    return None


class Total(NamedTuple):
    spend: Spend
    sessions: int

    def to_json(self) -> Json:
        spend, has_tokens = self.spend, self.spend.has_tokens
        return {
            "calls": spend.calls if spend.calls or not spend.unrecorded_sessions else None,
            "failed_calls": spend.failed_calls,
            **{name: getattr(spend, name) if has_tokens else None for name in _TOKENS},
            "cost_usd": round(spend.cost_usd, 8) if spend.has_cost else None,
            "unpriced_calls": spend.unpriced_calls,
            "unmetered_calls": spend.unmetered_calls,
            "included_calls": spend.included_calls,
            "cost_sources": cost_sources(spend),
            "cache_hit_rate": spend.cache_hit_rate and round(spend.cache_hit_rate, 4),
            "sessions": self.sessions,
            "unrecorded_sessions": spend.unrecorded_sessions,
        }
