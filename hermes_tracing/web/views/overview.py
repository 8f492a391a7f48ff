"""The Overview: spend for each day, what is running, and the families."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date, timedelta
from typing import Any, NamedTuple

from hermes_tracing.model.outcome import Outcome
from hermes_tracing.model.spend import Spend, add_up
from hermes_tracing.query import families, sessions, wording
from hermes_tracing.query.filters import Filters
from hermes_tracing.query.sessions import SessionView
from hermes_tracing.query.spend.overview import Summary, daily_spend, summaries
from hermes_tracing.query.spend.usage import usage
from hermes_tracing.util import clock
from hermes_tracing.util.times import local_time
from hermes_tracing.web import words
from hermes_tracing.web.address import PageError
from hermes_tracing.web.charts import Box, Chart, Column, bar_chart, stacked
from hermes_tracing.web.reader import Reader

DEFAULT_SINCE = "30d"

_ROWS = 30
_RUNS_SHOWN = 8
_RUNNING_SHOWN = 50
_MOST_COLUMNS = 92
_DAY_LABELS = 5


class FamilyRow(NamedTuple):
    summary: Summary
    top: SessionView
    bar: list[Box]
    runs: list["FamilyRow"]


class Days(NamedTuple):
    """The days that share one column of the chart."""

    first: date
    last: date
    by_type: dict[str, Spend]

    @property
    def name(self) -> str:
        return f"{self.first:%b %d, %Y}" + (f" to {self.last:%b %d, %Y}" if self.last > self.first else "")

    @property
    def spend(self) -> Spend:
        return add_up(self.by_type.values())


def overview(reader: Reader) -> dict[str, Any]:
    history, address = reader.history, reader.address
    filters = address.filters(DEFAULT_SINCE)
    if filters.need_tool_counts:
        history.count_tool_calls()
    spent = usage([history], filters, "type")
    # Where nothing has a price, tokens are the next best measure.
    measure = "cost_usd" if spent.total.spend.cost_usd else "input_tokens"
    found = summaries(history, filters, by_cost=address.get("sort") == "cost")
    page = reader.paged(found, _ROWS)
    largest = max((getattr(each.spend, measure) for each in page.items), default=0)

    def rows(chosen: Iterable[Summary]) -> list[FamilyRow]:
        return [
            FamilyRow(
                each,
                top,
                stacked(_amounts({k: t.spend for k, t in each.by_type.items()}, measure), largest),
                rows(each.runs[:_RUNS_SHOWN]),
            )
            for each in chosen
            if (top := families.top_session(history, each.family_id))
        ]

    days = list(_grouped(daily_spend(history, filters), filters))
    return running(reader) | {
        "title": "Overview",
        "since": address.since(DEFAULT_SINCE),
        # Someone who looks for particular sessions wants their list first.
        "is_narrowed": replace(filters, since_ns=None, until_ns=None) != Filters(),
        "has_sessions": sessions.has_sessions(history),
        "named_session": filters.search and _named_session(reader, filters.search),
        "usage": spent,
        "by_type": {group.key: group for group in spent.groups},
        "in_dollars": measure == "cost_usd",
        "days": days,
        "chart": _chart(reader, days, measure),
        "family_count": sum(len(each.runs) or 1 for each in found),
        "failed": sum(each.failed for each in found),
        "page": page,
        "rows": rows(page.items),
    }


def running(reader: Reader) -> dict[str, Any]:
    members = [member for family in families.running_families([reader.history]) for member in family]
    return {
        "title": "Running now",
        "running": members[:_RUNNING_SHOWN],
        "running_count": sum(member.session.status is Outcome.RUNNING for member in members),
        "running_hidden": len(members[_RUNNING_SHOWN:]),
    }


def _named_session(reader: Reader, text: str) -> SessionView | None:
    try:
        return reader.session(text)
    except PageError:
        return None


def _amounts(by_type: Mapping[str, Spend], measure: str) -> dict[str, float]:
    return {kind: getattr(by_type[kind], measure) for kind in words.in_type_order(by_type)}


def _grouped(days: Mapping[date, Mapping[str, Spend]], filters: Filters) -> Iterator[Days]:
    """Every day up to the end of the period, several to a column if the period is long."""
    if not days:
        return
    last = max(*days, local_time(min((filters.until_ns or clock.now_ns()) - 1, clock.now_ns())).date())
    first = min(days)
    size = (last - first).days // _MOST_COLUMNS + 1
    while first <= last:
        covered = [days.get(first + timedelta(each), {}) for each in range(size)]
        kinds = words.in_type_order({kind: None for day in covered for kind in day})
        by_type = {kind: add_up(day[kind] for day in covered if kind in day) for kind in kinds}
        yield Days(first, min(last, first + timedelta(size - 1)), by_type)
        first += timedelta(size)


def _chart(reader: Reader, groups: list[Days], measure: str) -> Chart:
    def amount(spend: Spend) -> str:
        return wording.cost(spend) if measure == "cost_usd" else wording.tokens(spend, spend.input_tokens)

    every = max(3, -(-len(groups) // _DAY_LABELS))
    columns = []
    for index, days in enumerate(groups):
        lines = (f"{wording.TYPES[kind].name}: {amount(spend)}" for kind, spend in days.by_type.items())
        columns.append(
            Column(
                _amounts(days.by_type, measure),
                "\n".join([f"{days.name}: {amount(days.spend)}", *lines]),
                "" if index % every else f"{days.first:%b %d}",
                reader.address.changed(since=str(days.first), until=str(days.last)) if days.by_type else None,
            )
        )
    return bar_chart(columns, words.short_dollars if measure == "cost_usd" else words.short_count)
