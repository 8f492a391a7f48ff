"""The filters that ``list`` and ``usage`` share, and usage's groups."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date

from hermes_tracing.catalog.actions import tool_uses
from hermes_tracing.catalog.catalog import Catalog
from hermes_tracing.catalog.sessions import Session
from hermes_tracing.catalog.spend import Total, add_up
from hermes_tracing.store import queries
from hermes_tracing.store.queries import Charge, Spend
from hermes_tracing.util import clock

GROUPS: dict[str, Callable[[Session, Charge], str | None]] = {
    "type": lambda session, _: session.type,
    "origin": lambda session, _: session.origin,
    "trigger": lambda session, _: session.trigger,
    "model": lambda _, charge: charge.model,
    "day": lambda _, charge: _day(charge.time_ns),
    "family": lambda session, _: session.root_id,
}


@dataclass(frozen=True)
class Filters:
    types: Sequence[str] = ()
    platforms: Sequence[str] = ()
    statuses: Sequence[str] = ()
    since_ns: int | None = None
    until_ns: int | None = None
    tool: str | None = None
    skill: str | None = None

    def covers(self, time_ns: int | None) -> bool:
        if time_ns is None:
            return self.since_ns is self.until_ns is None
        is_early = self.since_ns is not None and time_ns < self.since_ns
        return not is_early and (self.until_ns is None or time_ns < self.until_ns)


def select(catalog: Catalog, filters: Filters) -> list[Session]:
    """Oldest first. The times apply to a session's start."""
    chosen = [
        session
        for session in catalog.sessions.values()
        if (not filters.types or session.type in filters.types)
        and (not filters.platforms or session.platform in filters.platforms)
        and (not filters.statuses or session.status in filters.statuses)
        and filters.covers(session.start_ns)
    ]
    if filters.tool is filters.skill is None:
        return chosen
    sessions = catalog.records.progress(chosen, "Reading tool calls")
    return [session for session in sessions if _did(catalog, session, filters)]


def usage(catalog: Catalog, filters: Filters, by: str) -> tuple[dict[str | None, Total], Total]:
    """Each group's total, and the whole. The times apply to each call, where its time is known."""
    timed: dict[str, list[Charge]] = defaultdict(list)
    for session_id, charge in queries.charges(catalog.store, by_minute=True):
        timed[session_id].append(charge)
    # Calls are counted by the minute, and the one in which the period begins belongs to it.
    since_ns = filters.since_ns and filters.since_ns - filters.since_ns % clock.MINUTE
    by_minute = replace(filters, since_ns=since_ns)

    groups: dict[str | None, _Group] = defaultdict(_Group)
    whole = _Group()
    for session in select(catalog, replace(filters, since_ns=None, until_ns=None)):
        charges = [charge for charge in timed.get(session.id, ()) if by_minute.covers(charge.time_ns)]
        if filters.covers(session.start_ns):
            if untraced := session.untraced_charge:
                charges.append(untraced)
            charges = charges or [Charge(session.start_ns, session.model, Spend())]
        is_unrecorded = bool(charges and session.total.unrecorded_sessions)
        for charge in charges:
            for group in (groups[GROUPS[by](session, charge)], whole):
                group.spends.append(charge.spend)
                group.sessions[session.id] = is_unrecorded
    return {name: group.total() for name, group in groups.items()}, whole.total()


class _Group:
    def __init__(self) -> None:
        self.spends: list[Spend] = []
        self.sessions: dict[str, bool] = {}

    def total(self) -> Total:
        return Total(add_up(self.spends), len(self.sessions), sum(self.sessions.values()))


def _did(catalog: Catalog, session: Session, filters: Filters) -> bool:
    uses = tool_uses(catalog, session)
    return (filters.tool is None or any(use.tool == filters.tool for use in uses)) and (
        filters.skill is None or any(use.skill == filters.skill and use.changes for use in uses)
    )


def _day(time_ns: int | None) -> str | None:
    return None if time_ns is None else date.fromtimestamp(time_ns // clock.SECOND).isoformat()
