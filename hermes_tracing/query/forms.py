"""The JSON forms of times and spend, which every answer shares."""

from datetime import datetime
from typing import Any, NamedTuple

from hermes_tracing.model.spend import Spend
from hermes_tracing.util import clock

Json = dict[str, Any]

_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")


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
            "sessions": self.sessions,
            "unrecorded_sessions": spend.unrecorded_sessions,
        }


def local_time(time_ns: int) -> datetime:
    return datetime.fromtimestamp(time_ns / clock.SECOND)


def iso_time(time_ns: int | None) -> str | None:
    return None if time_ns is None else local_time(time_ns).astimezone().isoformat(timespec="milliseconds")
