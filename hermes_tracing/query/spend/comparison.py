"""How the cost changed from one period to the next, and why.

A cost is runs, times calls per run, times cost per call. A run is a family: a cron run or a conversation,
with all that it started.
"""

from typing import NamedTuple

from hermes_tracing.model.spend import Spend
from hermes_tracing.model.values import Json
from hermes_tracing.query.forms import Total

# Each factor, with the words for its rise and its fall.
_CAUSES = {
    "runs": ("more runs", "fewer runs"),
    "calls_per_run": ("more calls per run", "fewer calls per run"),
    "cost_per_call": ("dearer calls", "cheaper calls"),
}
# With more calls of unknown cost than this, those calls could be the real cause.
_MAX_UNKNOWN_SHARE = 0.1


class Period(NamedTuple):
    total: Total = Total(Spend(), 0)
    runs: int = 0

    @property
    def spend(self) -> Spend:
        return self.total.spend

    @property
    def unknowns(self) -> int:
        return self.spend.unpriced_calls + self.spend.unrecorded_sessions


class Comparison(NamedTuple):
    now: Period
    before: Period

    @property
    def dollars(self) -> float | None:
        is_known = self.now.spend.has_cost and self.before.spend.has_cost
        return round(self.now.spend.cost_usd - self.before.spend.cost_usd, 8) if is_known else None

    @property
    def ratio(self) -> float | None:
        """As a share of the earlier cost. ``None`` if that was zero or either is unknown."""
        now, before = self.now.spend, self.before.spend
        return now.cost_usd / before.cost_usd - 1 if before.cost_usd and now.has_cost else None

    @property
    def is_partial(self) -> bool:
        return bool(self.now.unknowns or self.before.unknowns)

    @property
    def effects(self) -> dict[str, float]:
        """The dollars that each factor added, when they are changed one after another. Empty if unknown."""
        if any(each.unknowns > _MAX_UNKNOWN_SHARE * each.spend.calls for each in self):
            return {}
        now, before = self.now.spend, self.before.spend
        if not (now.priced_calls and before.priced_calls):
            return dict.fromkeys(_CAUSES, 0.0) | {"runs": self.dollars or 0.0}
        with_new_runs = before.cost_usd * self.now.runs / self.before.runs
        with_new_calls = before.cost_usd * now.priced_calls / before.priced_calls
        steps = (before.cost_usd, with_new_runs, with_new_calls, now.cost_usd)
        return {factor: round(steps[n + 1] - steps[n], 8) for n, factor in enumerate(_CAUSES)}

    @property
    def cause(self) -> str | None:
        """The factor that did most to move the cost in the direction that it went."""
        effects, dollars = self.effects, self.dollars
        if not (effects and dollars):
            return None
        return _CAUSES[max(effects, key=lambda factor: effects[factor] * dollars)][dollars < 0]

    def to_json(self) -> Json:
        effects = self.effects
        return {
            "runs": self.now.runs,
            "previous": self.before.total.to_json() | {"runs": self.before.runs},
            "cost_change": self.ratio,
            "cost_change_usd": self.dollars,
            "change_cause": self.cause,
            **{f"change_from_{factor}_usd": effects.get(factor) for factor in _CAUSES},
        }
