"""What model calls cost."""

from typing import NamedTuple

from hermes_tracing.model.spend import Spend


class Price(NamedTuple):
    """US dollars for a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    def cost_of(self, spend: Spend) -> float:
        fresh = max(0, spend.input_tokens - spend.cache_read_tokens - spend.cache_write_tokens)
        counts = (fresh, spend.output_tokens, spend.cache_read_tokens, spend.cache_write_tokens)
        return sum(count * price for count, price in zip(counts, self, strict=True)) / 1e6
