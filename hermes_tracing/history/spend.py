"""The spend that Hermes counted for a session and we did not."""

from hermes_tracing.hermes.state_db import Row
from hermes_tracing.model.spend import Spend

_KNOWN_COSTS = ("actual", "estimated", "included")


def untraced_spend(row: Row, traced: Spend) -> Spend | None:
    """What Hermes counted for a session beyond the calls that we saw, since it counts those too."""
    input_tokens = row.fresh_tokens + row.cache_read_tokens + row.cache_write_tokens
    # The oldest rows have tokens but no count of calls.
    calls = (row.calls or int(row.has_called_model)) - traced.metered_calls
    if calls <= 0 or (traced.calls and input_tokens <= traced.input_tokens):
        return None
    cost = (row.cost_usd or 0) - traced.cost_usd
    is_priced = cost > 1e-9 or (row.cost_status in _KNOWN_COSTS and row.cost_usd is not None)
    return Spend(
        calls,
        0,
        calls if input_tokens or row.output_tokens else 0,
        calls if is_priced else 0,
        input_tokens - traced.input_tokens,
        max(0, row.output_tokens - traced.output_tokens),
        max(0, row.cache_read_tokens - traced.cache_read_tokens),
        max(0, row.cache_write_tokens - traced.cache_write_tokens),
        max(0, row.reasoning_tokens - traced.reasoning_tokens),
        max(0, cost) if is_priced else 0,
    )
