"""Spend, added up by group."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from sqlite3 import Cursor
from typing import NamedTuple

from hermes_tracing.hermes.home import profile_name
from hermes_tracing.history.home import Home
from hermes_tracing.model.spend import REVIEW_PURPOSE, TURN_PURPOSE, Spend, add_up
from hermes_tracing.model.values import Json
from hermes_tracing.query.filters import Filters
from hermes_tracing.query.forms import Total, cost_source_note
from hermes_tracing.query.spend.charges import SUMS, charges
from hermes_tracing.query.sql import Sql, all_of, joined, one_of
from hermes_tracing.store.schema import UNKNOWN_MINUTE, CountedBy
from hermes_tracing.util import clock
from hermes_tracing.util.text import counted
from hermes_tracing.util.times import local_time

# Hermes counts untraced reviews under the session that they reviewed.
_TYPE = f"CASE purpose WHEN '{REVIEW_PURPOSE}' THEN 'review_agent' ELSE {{}} END"
# The session under which Hermes counts untraced reviews is not a review itself.
SESSION_OF_TYPE = Sql(f"CASE WHEN purpose != '{REVIEW_PURPOSE}' THEN session_id END")
KEYS = {
    "type": Sql(_TYPE.format("type")),
    "origin": Sql(_TYPE.format("origin")),
    "trigger": Sql("trigger"),
    "model": Sql("nullif(model, '')"),
    "day": Sql(f"date(nullif(minute, {UNKNOWN_MINUTE}) * 60, 'unixepoch', 'localtime')"),
    "family": Sql("coalesce(family_id, root_id)"),  # A session that has only just begun has no family yet.
    "job": Sql("cron_job"),
    "person": Sql("coalesce(nullif(charge.person, ''), sessions.person)"),
    "platform": Sql("platform"),
    "purpose": Sql("purpose"),
}
# With these, the calls of one session can be in several groups.
_BY_CALL = ("model", "day", "person", "purpose")
_NAMED = {"job": "job_name", "person": "person_name", "family": "title"}


class Group(NamedTuple):
    key: str | None
    name: str | None
    """The job's or person's name, or the family's title."""
    total: Total
    share: float | None
    """Of the whole cost, or of the input tokens if nothing has a cost."""
    previous: Total | None
    """The same group in the period before, if a comparison was asked for."""


class Usage(NamedTuple):
    by: str
    groups: list[Group]
    """By day in order of time, and otherwise the most expensive first."""
    total: Total
    previous: Total | None
    notes: list[str]

    def to_json(self) -> Json:
        def entry(group: Group) -> Json:
            name = {_NAMED[self.by]: group.name} if self.by in _NAMED else {}
            return {
                self.by: group.key,
                **name,
                **_compared(group.total, group.previous),
                "share": group.share,
            }

        total = _compared(self.total, self.previous)
        return {"by": self.by, "groups": list(map(entry, self.groups)), "total": total, "notes": self.notes}


def usage(homes: Sequence[Home], filters: Filters, by: str, *, compare: bool = False) -> Usage:
    """The period applies to the minute of each call. ``compare`` needs it to have a start."""
    totals, whole = _totals(homes, filters, by)
    earlier, whole_before = _totals(homes, period_before(filters), by) if compare else ({}, None)
    nothing = Total(Spend(), 0)
    keys = sorted(totals.keys() | earlier.keys(), key=lambda key: key or "")
    if by != "day":
        keys.sort(key=lambda key: (-(spend := totals.get(key, nothing).spend).cost_usd, -spend.input_tokens))
    labels = _names(homes, by, [key for key in keys if key])
    groups = [
        Group(
            key,
            labels.get(key or ""),
            total,
            _share(total.spend, whole.spend),
            earlier.get(key, nothing) if compare else None,
        )
        for key in keys
        if (total := totals.get(key, nothing))
    ]
    return Usage(by, groups, whole, whole_before, list(_notes(homes, filters, whole.spend)))


def period_before(filters: Filters) -> Filters:
    assert filters.since_ns is not None
    length = (filters.until_ns or clock.now_ns()) - filters.since_ns
    return replace(filters, since_ns=filters.since_ns - length, until_ns=filters.since_ns)


def cost_change(now: Total, before: Total | None) -> float | None:
    """As a share of the earlier cost. ``None`` if that was zero or either is unknown."""
    is_comparable = before and before.spend.cost_usd and now.spend.has_cost
    return now.spend.cost_usd / before.spend.cost_usd - 1 if before and is_comparable else None


def _totals(homes: Sequence[Home], filters: Filters, by: str) -> tuple[dict[str | None, Total], Total]:
    parts: dict[str | None, list[Total]] = defaultdict(list)
    sessions = 0
    for home in homes:
        key = profile_name(home.path) if by == "profile" else KEYS[by]
        session = SESSION_OF_TYPE if by in ("type", "origin") else Sql("session_id")
        counted_sessions = Sql("count(DISTINCT {it})", it=session)
        found = select_charges(home, filters, [key], [counted_sessions, SUMS]).fetchall()
        for group, count, *sums in found:
            parts[group].append(Total(Spend(*sums), count))
        if by in _BY_CALL:
            sessions += select_charges(home, filters, [], [counted_sessions]).fetchone()[0]
        else:
            sessions += sum(count for _, count, *_ in found)
    totals = {
        key: Total(add_up(t.spend for t in each), sum(t.sessions for t in each))
        for key, each in parts.items()
    }
    return totals, Total(add_up(total.spend for total in totals.values()), sessions)


def select_charges(home: Home, filters: Filters, keys: Sequence[object], totals: Sequence[Sql]) -> Cursor:
    """The charges that the filters keep, with their sessions, as rows of the keys and then the totals."""
    conditions = [
        replace(filters, types=(), people=()).on_sessions(home),
        filters.period_of("minute", clock.MINUTE),
    ]
    if filters.types:
        conditions.append(one_of(KEYS["type"], filters.types))
    if filters.people:
        conditions.append(one_of(KEYS["person"], home.person_ids(filters.people)))
    return Sql(
        """SELECT {columns} FROM {charges} AS charge CROSS JOIN sessions ON id = session_id
           WHERE {condition} {grouping}""",
        columns=joined(", ", [*keys, *totals]),
        charges=charges(home, None if filters.since_ns is None else "usage_by_minute"),
        condition=all_of(*conditions),
        grouping=Sql(f"GROUP BY {', '.join(str(index + 1) for index in range(len(keys)))}" if keys else ""),
    ).run(home.store)


def _names(homes: Sequence[Home], by: str, keys: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for home in homes if by in _NAMED else ():
        if by == "family":
            found |= home.titles(keys)
        else:
            named = map(home.job if by == "job" else home.person, keys)
            found |= {each.id: each.name for each in named if each and each.name}
    return found


def _share(part: Spend, whole: Spend) -> float | None:
    if whole.cost_usd:
        return round(part.cost_usd / whole.cost_usd, 4) if part.has_cost else None
    return (
        round(part.input_tokens / whole.input_tokens, 4) if whole.input_tokens and part.has_tokens else None
    )


def _compared(total: Total, before: Total | None) -> Json:
    return total.to_json() | (
        {"previous": before.to_json(), "cost_change": cost_change(total, before)} if before else {}
    )


def _notes(homes: Sequence[Home], filters: Filters, spend: Spend) -> Iterator[str]:
    if spend.unrecorded_sessions:
        sessions = counted(spend.unrecorded_sessions, "session")
        yield f"Spend was not recorded for {sessions}, such as untraced reviews."
    if last := max(filter(None, (_last_without_reviews(home, filters) for home in homes)), default=None):
        yield (
            f"Up to {local_time(last * clock.MINUTE):%Y-%m-%d %H:%M}, some sessions were not traced, and "
            "Hermes did not record what their reviews cost. Later spend includes reviews, and so is higher."
        )
    if spend.unmetered_calls:
        yield f"{counted(spend.unmetered_calls, 'call')} reported no tokens, so sums marked + are too low."
    if spend.unpriced_calls:
        yield f"The cost of {counted(spend.unpriced_calls, 'call')} is unknown. You can set tracing.prices."
    if note := cost_source_note(spend):
        yield note


def _last_without_reviews(home: Home, filters: Filters) -> int | None:
    """The minute of the last untraced session from before Hermes began to record its reviews' spend."""
    query = Sql(
        f"""SELECT max(minute) {{untraced}} AND purpose = '{TURN_PURPOSE}' AND {{period}} AND minute <
            coalesce((SELECT min(minute) {{untraced}} AND purpose = '{REVIEW_PURPOSE}'), 1e18)""",
        untraced=Sql(f"FROM usage INDEXED BY untraced_usage WHERE counted_by = {CountedBy.HERMES} AND calls"),
        period=filters.period_of("minute", clock.MINUTE),
    )
    minute: int | None = query.run(home.store).fetchone()[0]
    return minute if minute and minute > 0 and "review_agent" in (filters.types or ["review_agent"]) else None
