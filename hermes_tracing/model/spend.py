"""Sums of calls, tokens and cost, which keep track of what is unknown."""

from collections.abc import Iterable
from typing import NamedTuple


class Spend(NamedTuple):
    calls: int = 0
    failed_calls: int = 0
    metered_calls: int = 0
    """The calls that reported their tokens."""
    priced_calls: int = 0
    """The calls whose cost is known."""
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost_usd: float = 0
    unrecorded_sessions: int = 0
    """The sessions that called a model, but whose calls nobody counted."""

    @property
    def has_tokens(self) -> bool:
        """False if the token counts are unknown, which is different from zero."""
        return bool(self.metered_calls) or not (self.unrecorded_sessions or self._answered_calls)

    @property
    def has_cost(self) -> bool:
        return bool(self.priced_calls) or not (self.unrecorded_sessions or self._answered_calls)

    @property
    def unpriced_calls(self) -> int:
        return max(0, self._answered_calls - self.priced_calls)

    @property
    def _answered_calls(self) -> int:
        return self.calls - self.failed_calls


def add_up(spends: Iterable[Spend]) -> Spend:
    return Spend(*map(sum, zip(*spends, strict=True)))
