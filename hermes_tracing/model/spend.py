"""Sums of calls, tokens and cost, which keep track of what is unknown."""

from collections.abc import Iterable
from typing import NamedTuple

TURN_PURPOSE = "turn"
"""The purpose of a call that an agent makes to carry out its turn. All others are auxiliary."""
REVIEW_PURPOSE = "background_review"
"""The purpose under which Hermes, from 0.20, counts all the reviews and side questions of a session."""


class Spend(NamedTuple):
    calls: int = 0
    failed_calls: int = 0
    unbilled_calls: int = 0
    """The failed calls that the provider refused or never got, and that therefore cost nothing."""
    metered_calls: int = 0
    """The calls that reported their tokens."""
    priced_calls: int = 0
    """The calls whose cost is known."""
    included_calls: int = 0
    """The priced calls that a subscription covers."""
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost_usd: float = 0
    unrecorded_sessions: int = 0
    """The sessions that called a model, but whose calls nobody counted."""
    provider_priced_calls: int = 0
    """The priced calls whose provider stated what it charged."""
    own_price_calls: int = 0
    """The priced calls whose cost comes from the setting ``prices``. This is worked out when reading."""

    @property
    def has_tokens(self) -> bool:
        """False if the token counts are unknown, which is different from zero."""
        return bool(self.metered_calls) or not (self.unrecorded_sessions or self.unmetered_calls)

    @property
    def has_cost(self) -> bool:
        return bool(self.priced_calls) or not (self.unrecorded_sessions or self.unpriced_calls)

    @property
    def unmetered_calls(self) -> int:
        return max(0, self.calls - self.unbilled_calls - self.metered_calls)

    @property
    def unpriced_calls(self) -> int:
        return max(0, self.calls - self.unbilled_calls - self.priced_calls)

    @property
    def is_included(self) -> bool:
        """A subscription covers every call whose cost is known."""
        return 0 < self.included_calls == self.priced_calls

    @property
    def cache_hit_rate(self) -> float | None:
        return self.cache_read_tokens / self.input_tokens if self.input_tokens else None


STORED_FIELDS = Spend._fields[:-1]


def add_up(spends: Iterable[Spend]) -> Spend:
    return Spend(*map(sum, zip(*spends, strict=True)))
