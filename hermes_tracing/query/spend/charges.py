"""The rows of ``usage``, priced as they are read, so that ``prices`` applies to the past too."""

from hermes_tracing.history.home import Home
from hermes_tracing.model.spend import Spend
from hermes_tracing.query.sql import Sql, one_of

SUMS = Sql(", ".join(f"sum({name})" for name in Spend._fields))
_REPRICED = {
    "cost_usd": "own_cost(model, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens)",
    "priced_calls": "metered_calls",
    "included_calls": "0",
    "own_price_calls": "metered_calls",
}
_SPEND = ", ".join(
    f"CASE WHEN has_price THEN {_REPRICED[name]} ELSE {name} END AS {name}" if name in _REPRICED else name
    for name in Spend._fields
)


def charges(home: Home, index: str | None = None) -> Sql:
    """A subquery that stands in for the table ``usage``, and has every field of ``Spend``.

    It does to each row what ``pricing.repriced`` does to a ``Spend``. ``Home`` defines ``own_cost``.
    """
    table = f"usage INDEXED BY {index}" if index else "usage"
    if not home.settings.prices:
        return Sql(f"(SELECT *, 0 AS own_price_calls FROM {table})")
    return Sql(
        f"""(SELECT session_id, minute, model, purpose, person, counted_by, {_SPEND}
             FROM (SELECT *, 0 AS own_price_calls,
                          metered_calls AND NOT provider_priced_calls AND {{listed}} AS has_price
                   FROM {table}))""",
        listed=one_of(Sql("model"), home.settings.prices),
    )
