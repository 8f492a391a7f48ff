"""The filters that the questions share, as SQL conditions on the table ``sessions``."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hermes_tracing.history.refresh import History
from hermes_tracing.history.tool_reading import read_tool_calls
from hermes_tracing.model import names
from hermes_tracing.model.lineage import UNKNOWN, SessionType
from hermes_tracing.model.values import clean_text
from hermes_tracing.query.names import job_ids, person_ids
from hermes_tracing.store.tables import session_rows
from hermes_tracing.util import clock
from hermes_tracing.util.times import TIME_FORMS, moment_in

STATUSES = ("ok", "running", "interrupted", "failed", UNKNOWN)
IS_RUNNING = "sessions.id IN (SELECT session_id FROM open_spans)"
_WAS_INTERRUPTED = f"last_turn_error IN ('{names.INTERRUPTED}', '{names.PROCESS_ENDED}')"
HAS_FAILED = f"(last_turn_error IS NOT NULL AND NOT {_WAS_INTERRUPTED} AND NOT {IS_RUNNING})"
# How the session's last turn ended.
STATUS = f"""CASE
    WHEN {IS_RUNNING} THEN 'running'
    WHEN {_WAS_INTERRUPTED} THEN 'interrupted'
    WHEN last_turn_error IS NOT NULL THEN 'failed'
    WHEN turns OR is_finished OR EXISTS (
        SELECT 1 FROM sessions AS child
        WHERE child.claimed_parent_id = sessions.id AND child.type = 'compression_split'
    ) THEN 'ok'
    WHEN abandoned_ns < :now THEN 'interrupted'
    ELSE 'unknown'
END"""
_INT64 = 2**63 - 1

Parameters = dict[str, object]


@dataclass(frozen=True)
class Filters:
    types: Sequence[str] = ()
    platforms: Sequence[str] = ()
    statuses: Sequence[str] = ()
    since_ns: int | None = None
    until_ns: int | None = None
    tool: str | None = None
    skill: str | None = None
    jobs: Sequence[str] = ()
    people: Sequence[str] = ()
    search: str | None = None
    active_since_ns: int | None = None
    family_id: str | None = None


class FilterError(ValueError):
    """The message says which value cannot be used, and why."""


def parse_filters(given: Mapping[str, Any], label: Callable[[str], str]) -> Filters:
    """From the values that a person typed. ``label`` gives a filter's name as that person sees it."""

    def moment(name: str, *, end_of_day: bool = False) -> int | None:
        if (text := given.get(name)) is None:
            return None
        if (time_ns := moment_in(text, end_of_day=end_of_day)) is None:
            raise FilterError(f"{label(name)} takes {TIME_FORMS}, and not {text.strip()[:40]!r}.")
        return time_ns

    since, until, search = moment("since"), moment("until", end_of_day=True), given.get("search")
    if since is not None and until is not None and since >= until:
        raise FilterError(f"{label('since')} must be earlier than {label('until')}.")
    if search is not None and not search.strip():
        raise FilterError(f"{label('search')} needs some text to search for.")
    for name, choices in (("type", (*SessionType, UNKNOWN)), ("status", STATUSES)):
        if not set(given.get(name) or ()) <= set(choices):
            raise FilterError(f"{label(name)} must be one of {', '.join(choices)}.")
    return Filters(
        types=given.get("type") or (),
        platforms=given.get("platform") or (),
        statuses=given.get("status") or (),
        since_ns=since,
        until_ns=until,
        tool=given.get("tool"),
        skill=given.get("skill"),
        jobs=given.get("job") or (),
        people=given.get("person") or (),
        search=search,
        active_since_ns=moment("active_since"),
    )


def session_condition(history: History, filters: Filters) -> tuple[str, Parameters]:
    """Every filter except the period, which means something different to each question."""
    conditions = ["TRUE"]
    parameters: Parameters = {"now": clock.now_ns()}
    choices = {
        "type": filters.types,
        "platform": filters.platforms,
        "family_id": [filters.family_id] if filters.family_id else (),
        STATUS: filters.statuses,
        "cron_job": job_ids(history, filters.jobs) if filters.jobs else (),
    }
    conditions += [one_of(column, values, parameters) for column, values in choices.items() if values]
    if set(filters.statuses) == {"running"}:
        conditions.append(IS_RUNNING)  # which finds them without working out every session's status
    if filters.people:
        is_theirs = one_of("person", person_ids(history, filters.people), parameters)
        began_a_turn = f"SELECT session_id FROM usage WHERE person != '' AND {is_theirs}"
        began = f"SELECT id FROM sessions WHERE {is_theirs}"
        conditions.append(f"id IN ({began} UNION {began_a_turn})")
    for table, column, value in (("tool_uses", "tool", filters.tool), ("edits", "skill", filters.skill)):
        if value is not None:
            read_tool_calls(history, session_rows.with_unread_tools(history.store))
            conditions.append(
                f"id IN (SELECT session_id FROM {table} WHERE {one_of(column, [value], parameters)})"
            )
    if filters.active_since_ns is not None:
        active = f"SELECT id FROM sessions WHERE active_ns >= {_clamped(filters.active_since_ns)}"
        conditions.append(f"id IN ({active} UNION SELECT session_id FROM open_spans)")
    if filters.search is not None:
        conditions.append(f"id IN {_as_table(history, history.database.search(clean_text(filters.search)))}")
    return " AND ".join(conditions), parameters


def one_of(expression: str, values: Collection[str], parameters: Parameters) -> str:
    """Adds the values to ``parameters``."""
    named = {f"value_{len(parameters) + index}": clean_text(value) for index, value in enumerate(values)}
    parameters |= named
    return f"{expression} IN ({', '.join(':' + name for name in named)})"


def read_tools_for(history: History, filters: Filters) -> None:
    """Read the transcripts of the untraced sessions that may have called a tool in the period."""
    since = None if filters.since_ns is None else _clamped(filters.since_ns)
    read_tool_calls(history, session_rows.with_unread_tools(history.store, since))


def _as_table(history: History, session_ids: Collection[str]) -> str:
    """For more ids than a query can have parameters."""
    name = f"ids_{abs(hash(frozenset(session_ids)))}"
    history.store.execute(f"CREATE TEMP TABLE IF NOT EXISTS {name} (id TEXT PRIMARY KEY)")
    history.store.executemany(f"INSERT OR IGNORE INTO {name} VALUES (?)", ((each,) for each in session_ids))
    return name


def _clamped(time_ns: int) -> int:
    return min(max(time_ns, 0), _INT64)


def period_condition(column: str, filters: Filters, unit: int = 1) -> str:
    """``column`` is a time in units of that many nanoseconds. An unknown time is in no period."""
    if filters.since_ns is None and filters.until_ns is None:
        return "TRUE"
    since = _clamped(filters.since_ns or 0)
    until = _INT64 if filters.until_ns is None else _clamped(filters.until_ns)
    return f"{column} >= {since // unit} AND {column} < {until // unit}"
