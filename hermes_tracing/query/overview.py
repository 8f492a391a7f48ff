"""A whole home at a glance: spend for each day, and the families with every job's runs as one."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date

from hermes_tracing.history.refresh import History
from hermes_tracing.model.spend import Spend, add_up
from hermes_tracing.query.charges import SUMS
from hermes_tracing.query.filters import HAS_FAILED, IS_RUNNING, Filters
from hermes_tracing.query.forms import Total
from hermes_tracing.query.usage import KEYS, SESSION_OF_TYPE, filtered_charges


@dataclass
class Summary:
    """One family, or all the runs of one job. It counts only the calls that the filters keep."""

    family_id: str = ""
    """For a job, its latest run."""
    job_id: str | None = None
    active_ns: int = 0
    failed: int = 0
    running: int = 0
    by_type: dict[str, Total] = field(default_factory=dict)
    runs: list["Summary"] = field(default_factory=list)
    """For a job, newest first."""

    @property
    def spend(self) -> Spend:
        return add_up(total.spend for total in self.by_type.values())

    @property
    def sessions(self) -> int:
        return sum(total.sessions for total in self.by_type.values())


def daily_spend(history: History, filters: Filters) -> dict[date, dict[str, Spend]]:
    """By day and then by type. Calls whose time is unknown are left out."""
    source, parameters = filtered_charges(history, filters)
    days: dict[date, dict[str, Spend]] = defaultdict(dict)
    query = f"SELECT {KEYS['day']}, {KEYS['type']}, {SUMS} FROM {source} GROUP BY 1, 2"
    for day, kind, *sums in history.store.execute(query, parameters):
        if day:
            days[date.fromisoformat(day)][kind] = Spend(*sums)
    return dict(days)


def summaries(history: History, filters: Filters, *, by_cost: bool = False) -> list[Summary]:
    """The latest first, or the most expensive. A job's runs are listed singly if the filters name a job."""
    rows: list[Summary] = []
    runs_of: dict[str, list[Summary]] = defaultdict(list)
    for family in _families(history, filters):
        (runs_of[family.job_id] if family.job_id and not filters.jobs else rows).append(family)
    rows += [_merged(runs) if len(runs) > 1 else runs[0] for runs in runs_of.values()]
    rows.sort(key=lambda row: (bool(row.running), row.active_ns), reverse=True)
    if by_cost:
        rows.sort(key=lambda row: ((spend := row.spend).cost_usd, spend.input_tokens), reverse=True)
    return rows


def _families(history: History, filters: Filters) -> list[Summary]:
    source, parameters = filtered_charges(history, filters)
    query = f"""SELECT family_id, {KEYS["type"]}, max(cron_job), max(coalesce(active_ns, start_ns, 0)),
                       count(DISTINCT CASE WHEN {HAS_FAILED} THEN {SESSION_OF_TYPE} END), max({IS_RUNNING}),
                       count(DISTINCT {SESSION_OF_TYPE}), {SUMS}
                FROM {source} AND +family_id IS NOT NULL GROUP BY 1, 2"""
    families: dict[str, Summary] = defaultdict(Summary)
    for family_id, kind, job_id, active_ns, failed, running, count, *sums in history.store.execute(
        query, parameters
    ):
        family = families[family_id]
        family.family_id, family.job_id = family_id, family.job_id or job_id
        family.active_ns = max(family.active_ns, active_ns)
        family.failed += failed
        family.running += running
        family.by_type[kind] = Total(Spend(*sums), count)
    return list(families.values())


def _merged(runs: list[Summary]) -> Summary:
    runs.sort(key=lambda run: run.active_ns, reverse=True)
    parts = defaultdict(list)
    for run in runs:
        for kind, total in run.by_type.items():
            parts[kind].append(total)
    return Summary(
        runs[0].family_id,
        runs[0].job_id,
        runs[0].active_ns,
        sum(run.failed for run in runs),
        sum(run.running for run in runs),
        {
            kind: Total(add_up(total.spend for total in totals), sum(total.sessions for total in totals))
            for kind, totals in parts.items()
        },
        runs,
    )
