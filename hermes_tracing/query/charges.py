"""The rows of ``usage``, priced as they are read, so that ``prices`` applies to the past too."""

from hermes_tracing.history.refresh import History
from hermes_tracing.model.spend import Spend

SUMS = ", ".join(f"sum({name})" for name in Spend._fields)

_OWN_COST = """(
    max(0, input_tokens - cache_read_tokens - cache_write_tokens) * input_price + output_tokens * output_price
    + cache_read_tokens * cache_read_price + cache_write_tokens * cache_write_price
) / 1e6"""
_HAS_PRICE = "input_price IS NOT NULL AND metered_calls"
_WITH_PRICES = {
    "cost_usd": f"CASE WHEN {_HAS_PRICE} THEN {_OWN_COST} ELSE cost_usd END",
    "priced_calls": f"CASE WHEN {_HAS_PRICE} THEN metered_calls ELSE priced_calls END",
    "included_calls": f"CASE WHEN {_HAS_PRICE} THEN 0 ELSE included_calls END",
    "own_price_calls": f"CASE WHEN {_HAS_PRICE} THEN metered_calls ELSE 0 END",
}


def charges(history: History, index: str | None = None) -> str:
    """A subquery that stands in for the table ``usage``, and has every field of ``Spend``."""
    table = f"usage INDEXED BY {index}" if index else "usage"
    if not history.settings.prices:
        return f"(SELECT *, 0 AS own_price_calls FROM {table})"
    if not history.store.execute("SELECT 1 FROM sqlite_temp_master WHERE name = 'prices'").fetchall():
        columns = (
            "priced_model TEXT PRIMARY KEY, input_price, output_price, cache_read_price, cache_write_price"
        )
        history.store.execute(f"CREATE TEMP TABLE prices ({columns})")
        rows = ((model, *price) for model, price in history.settings.prices.items())
        history.store.executemany("INSERT INTO prices VALUES (?, ?, ?, ?, ?)", rows)
    spend = ", ".join(f"{_WITH_PRICES.get(name, name)} AS {name}" for name in Spend._fields)
    return f"""(SELECT session_id, minute, model, purpose, person, counted_by, {spend}
                FROM {table} LEFT JOIN prices ON priced_model = model)"""
