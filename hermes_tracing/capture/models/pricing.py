"""Ask Hermes for the cost of a call that it did not price itself.

Hermes may fetch a price list to answer, so the question is asked on a thread of its own.
"""

import threading
from contextvars import Context
from typing import Any

from hermes_tracing.capture.models.routes import Route
from hermes_tracing.model import names
from hermes_tracing.model.values import Attributes
from hermes_tracing.recording.recorder import OpenSpan
from hermes_tracing.util.guard import guard


def cost_of(estimate: Any) -> Attributes:
    amount = estimate.amount_usd
    return {names.COST_STATUS: estimate.status, names.COST_USD: None if amount is None else float(amount)}


def end_when_priced(span: OpenSpan, outcome: Attributes, end_ns: int, route: Route, usage: Any) -> None:
    """End the span once its cost is known, or without the cost if the process exits first."""
    # Imported late to keep Hermes's start-up fast.
    from hermes_tracing.recording.lifetime import lifetime

    def price() -> None:
        cost: Attributes = {}
        with guard:
            cost = _estimate(route, usage)
        end(cost)

    def end(cost: Attributes | None = None) -> None:
        # The exit may race with the thread. That is harmless, because only a span's first end counts.
        span.end(outcome | (cost or {}), end_ns)
        lifetime.unfinished.pop(thread, None)

    # An empty context, so that our wrapper of the estimate does not take it for another call's.
    thread = threading.Thread(target=Context().run, args=(price,), name="hermes-tracing-price", daemon=True)
    span.update(outcome)  # Saves the tokens, in case the process is killed in the meantime.
    lifetime.unfinished[thread] = end
    try:
        thread.start()
    except RuntimeError:  # The interpreter is shutting down.
        end()


def _estimate(route: Route, usage: Any) -> Attributes:
    from agent.usage_pricing import estimate_usage_cost

    key = route.api_key if isinstance(route.api_key, str) else None
    where = {"provider": route.provider, "base_url": route.base_url, "api_key": key}
    return cost_of(estimate_usage_cost(route.model, usage, **where))
