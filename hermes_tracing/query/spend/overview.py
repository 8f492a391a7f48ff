"""A whole home at a glance: spend for each day, and the families with every job's runs as one."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date

from hermes_tracing.history.home import Home
from hermes_tracing.model.outcome import Outcome
from hermes_tracing.model.spend import Spend, add_up
from hermes_tracing.query.filters import IS_RUNNING, Filters, status_now
from hermes_tracing.query.forms import Total
from hermes_tracing.query.spend.charges import SUMS
from hermes_tracing.query.spend.usage import KEYS, SESSION_OF_TYPE, select_charges
from hermes_tracing.query.sql import Sql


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


def daily_spend(home: Home, filters: Filters) -> dict[date, dict[str, Spend]]:
    """By day and then by type. Calls whose time is unknown are left out."""
    days: dict[date, dict[str, Spend]] = defaultdict(dict)
    for day, kind, *sums in select_charges(home, filters, [KEYS["day"], KEYS["type"]], [SUMS]):
        if day:
            days[date.fromisoformat(day)][kind] = Spend(*sums)
    return dict(days)


def summaries(home: Home, filters: Filters, *, by_cost: bool = False) -> list[Summary]:
    """The latest first, or the most expensive. A job's runs are listed singly if the filters name a job."""
    rows: list[Summary] = []
    runs_of: dict[str, list[Summary]] = defaultdict(list)
    for family in _families(home, filters):
        (runs_of[family.job_id] if family.job_id and not filters.jobs else rows).append(family)
    rows += [_merged(runs) if len(runs) > 1 else runs[0] for runs in runs_of.values()]
    rows.sort(key=lambda row: (bool(row.running), row.active_ns), reverse=True)
    if by_cost:
        rows.sort(key=lambda row: ((spend := row.spend).cost_usd, spend.input_tokens), reverse=True)
    return rows


def _families(home: Home, filters: Filters) -> list[Summary]:
    facts = Sql(
        """max(cron_job), max(coalesce(active_ns, start_ns, 0)),
           count(DISTINCT CASE WHEN last_turn_error IS NOT NULL AND {status} = {failed} THEN {session} END),
           max({is_running}), count(DISTINCT {session})""",
        status=status_now(),
        failed=Outcome.FAILED.value,
        session=SESSION_OF_TYPE,
        is_running=IS_RUNNING,
    )
    families: dict[str, Summary] = defaultdict(Summary)
    found = select_charges(home, filters, [Sql("family_id"), KEYS["type"]], [facts, SUMS])
    for family_id, kind, job_id, active_ns, failed, running, count, *sums in found:
        family = families[family_id]
        family.family_id, family.job_id = family_id, family.job_id or job_id
        family.active_ns = max(family.active_ns, active_ns)
        family.failed += failed
        family.running += running
        family.by_type[kind] = Total(Spend(*sums), count)
    return [family for family in families.values() if family.family_id]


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
