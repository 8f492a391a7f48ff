"""Spend, added up by group."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from hermes_tracing.hermes.home import profile_name
from hermes_tracing.history.refresh import History
from hermes_tracing.model.spend import REVIEW_PURPOSE, TURN_PURPOSE, Spend, add_up
from hermes_tracing.model.values import Json
from hermes_tracing.query import names
from hermes_tracing.query.charges import SUMS, charges
from hermes_tracing.query.filters import Filters, one_of, period_condition, session_condition
from hermes_tracing.query.forms import Total, cost_source_note
from hermes_tracing.store.schema import UNKNOWN_MINUTE, CountedBy
from hermes_tracing.util import clock
from hermes_tracing.util.text import counted
from hermes_tracing.util.times import local_time

# Hermes counts untraced reviews under the session that they reviewed.
_TYPE = f"CASE purpose WHEN '{REVIEW_PURPOSE}' THEN 'review_agent' ELSE {{}} END"
# The session under which Hermes counts untraced reviews is not a review itself.
SESSION_OF_TYPE = f"CASE WHEN purpose != '{REVIEW_PURPOSE}' THEN session_id END"
_PERSON = "coalesce(nullif(charge.person, ''), sessions.person)"
KEYS = {
    "type": _TYPE.format("type"),
    "origin": _TYPE.format("origin"),
    "trigger": "trigger",
    "model": "nullif(model, '')",
    "day": f"date(nullif(minute, {UNKNOWN_MINUTE}) * 60, 'unixepoch', 'localtime')",
    "family": "root_id",
    "job": "cron_job",
    "person": _PERSON,
    "platform": "platform",
    "profile": ":profile",
    "purpose": "purpose",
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


def usage(histories: Sequence[History], filters: Filters, by: str, *, compare: bool = False) -> Usage:
    """The period applies to the minute of each call. ``compare`` needs it to have a start."""
    totals, whole = _totals(histories, filters, by)
    earlier, whole_before = _totals(histories, period_before(filters), by) if compare else ({}, None)
    nothing = Total(Spend(), 0)
    keys = sorted(totals.keys() | earlier.keys(), key=lambda key: key or "")
    if by != "day":
        keys.sort(key=lambda key: (-(spend := totals.get(key, nothing).spend).cost_usd, -spend.input_tokens))
    labels = _names(histories, by, [key for key in keys if key])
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
    return Usage(by, groups, whole, whole_before, list(_notes(histories, filters, whole.spend)))


def period_before(filters: Filters) -> Filters:
    assert filters.since_ns is not None
    length = (filters.until_ns or clock.now_ns()) - filters.since_ns
    return replace(filters, since_ns=filters.since_ns - length, until_ns=filters.since_ns)


def cost_change(now: Total, before: Total | None) -> float | None:
    """As a share of the earlier cost. ``None`` if that was zero or either is unknown."""
    is_comparable = before and before.spend.cost_usd and now.spend.has_cost
    return now.spend.cost_usd / before.spend.cost_usd - 1 if before and is_comparable else None


def _totals(histories: Sequence[History], filters: Filters, by: str) -> tuple[dict[str | None, Total], Total]:
    parts: dict[str | None, list[Total]] = defaultdict(list)
    sessions = 0
    for history in histories:
        source, parameters = filtered_charges(history, filters)
        parameters["profile"] = profile_name(history.home)
        session = SESSION_OF_TYPE if by in ("type", "origin") else "session_id"
        query = f"SELECT {KEYS[by]}, count(DISTINCT {session}), {SUMS} FROM {source} GROUP BY 1"
        found = history.store.execute(query, parameters).fetchall()
        for key, count, *sums in found:
            parts[key].append(Total(Spend(*sums), count))
        if by in _BY_CALL:
            found = history.store.execute(
                f"SELECT NULL, count(DISTINCT session_id) FROM {source}", parameters
            ).fetchall()
        sessions += sum(row[1] for row in found)
    totals = {
        key: Total(add_up(t.spend for t in each), sum(t.sessions for t in each))
        for key, each in parts.items()
    }
    return totals, Total(add_up(total.spend for total in totals.values()), sessions)


def filtered_charges(history: History, filters: Filters) -> tuple[str, dict[str, object]]:
    """The charges that the filters keep, joined to their sessions."""
    condition, parameters = session_condition(history, replace(filters, types=(), people=()))
    conditions = [condition, period_condition("minute", filters, clock.MINUTE)]
    if filters.types:
        conditions.append(one_of(KEYS["type"], filters.types, parameters))
    if filters.people:
        conditions.append(one_of(_PERSON, names.person_ids(history, filters.people), parameters))
    rows = charges(history, None if filters.since_ns is None else "usage_by_minute")
    return (
        f"{rows} AS charge CROSS JOIN sessions ON id = session_id WHERE {' AND '.join(conditions)}",
        parameters,
    )


def _names(histories: Sequence[History], by: str, keys: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for history in histories if by in _NAMED else ():
        if by == "family":
            found |= history.titles(keys)
        else:
            named = ((names.job if by == "job" else names.person)(history, key) for key in keys)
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


def _notes(histories: Sequence[History], filters: Filters, spend: Spend) -> Iterator[str]:
    if spend.unrecorded_sessions:
        sessions = counted(spend.unrecorded_sessions, "session")
        yield f"Spend was not recorded for {sessions}, such as untraced reviews."
    if last := max(
        filter(None, (_last_without_reviews(history, filters) for history in histories)), default=None
    ):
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


def _last_without_reviews(history: History, filters: Filters) -> int | None:
    """The minute of the last untraced session from before Hermes began to record its reviews' spend."""
    untraced = f"FROM usage INDEXED BY untraced_usage WHERE counted_by = {CountedBy.HERMES} AND calls"
    query = f"""SELECT max(minute) {untraced} AND purpose = '{TURN_PURPOSE}'
                AND {period_condition("minute", filters, clock.MINUTE)}
                AND minute < coalesce((SELECT min(minute) {untraced}
                                       AND purpose = '{REVIEW_PURPOSE}'), 1e18)"""
    minute: int | None = history.store.execute(query).fetchone()[0]
    return minute if minute and minute > 0 and "review_agent" in (filters.types or ["review_agent"]) else None
