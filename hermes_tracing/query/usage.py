"""Spend, added up by group."""

from collections.abc import Iterator
from typing import NamedTuple

from hermes_tracing.history.home_history import History
from hermes_tracing.model.spend import Spend, add_up
from hermes_tracing.query.filters import Filters, period_condition, session_condition
from hermes_tracing.query.forms import Json, Total
from hermes_tracing.store import totals
from hermes_tracing.util import clock
from hermes_tracing.util.text import counted

UNCOUNTED = "Titles and summaries are not counted. Cost is Hermes's own estimate."

# A session is in one group of the first kind, but its calls may be in several of the second.
_BY_SESSION = {"type": "type", "origin": "origin", "trigger": "trigger", "family": "root_id"}
_BY_CALL = {
    "model": "nullif(model, '')",
    "day": f"date(nullif(minute, {totals.UNKNOWN_MINUTE}) * 60, 'unixepoch', 'localtime')",
}
_NAMED_SUMS = ", ".join(f"sum({name}) AS {name}" for name in Spend._fields)


class Usage(NamedTuple):
    by: str
    groups: dict[str | None, Total]
    """By day in order of time, and otherwise the most expensive first."""
    total: Total

    @property
    def notes(self) -> Iterator[str]:
        spend = self.total.spend
        if spend.unrecorded_sessions:
            sessions = counted(spend.unrecorded_sessions, "session")
            yield f"Spend was not recorded for {sessions}: Hermes keeps none for reviews or outside state.db."
        if spend.unpriced_calls:
            yield f"Hermes knew no price for {counted(spend.unpriced_calls, 'call')}."
        yield UNCOUNTED

    def to_json(self) -> Json:
        return {
            "by": self.by,
            "groups": [{self.by: name, **total.to_json()} for name, total in self.groups.items()],
            "total": self.total.to_json(),
            "notes": list(self.notes),
        }


def usage(history: History, filters: Filters, by: str) -> Usage:
    """The period applies to the minute of each call."""
    condition, parameters = session_condition(history, filters)
    in_period = period_condition("minute", filters, clock.MINUTE)
    rows = f"usage {'' if filters.since_ns is None else 'INDEXED BY usage_by_minute'} WHERE {in_period}"
    part = _BY_CALL.get(by)
    query = f"""
        SELECT {_BY_SESSION.get(by, "part")}, count(*), {totals.SUMS}
        FROM (
            SELECT session_id, {part or "NULL"} AS part, {_NAMED_SUMS} FROM {rows}
            GROUP BY session_id{", part" if part else ""}
        ) CROSS JOIN sessions ON id = session_id
        WHERE {condition} GROUP BY 1 ORDER BY 1
    """
    groups = [
        (name, Total(Spend(*sums), count)) for name, count, *sums in history.store.execute(query, parameters)
    ]
    if by != "day":
        groups.sort(key=lambda group: (-group[1].spend.cost_usd, -group[1].spend.input_tokens))
    sessions = sum(total.sessions for _, total in groups)
    if part:
        query = f"SELECT count(*) FROM sessions WHERE id IN (SELECT session_id FROM {rows}) AND {condition}"
        (sessions,) = history.store.execute(query, parameters).fetchone()
    return Usage(by, dict(groups), Total(add_up(total.spend for _, total in groups), sessions))
