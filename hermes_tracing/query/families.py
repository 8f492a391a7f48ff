"""Families: a root session with everything that it started, directly or not."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hermes_tracing.history.home_history import History
from hermes_tracing.model.spend import Spend
from hermes_tracing.query import sessions
from hermes_tracing.query.calls import Call, calls_of
from hermes_tracing.query.forms import Json, Total
from hermes_tracing.query.sessions import SessionView
from hermes_tracing.query.tool_uses import Change, changes_in, tool_uses
from hermes_tracing.store import totals


class Member(NamedTuple):
    session: SessionView
    depth: int
    changes: list[Change]
    calls: list[Call] | None
    """``None`` unless they were asked for."""

    def to_json(self) -> Json:
        """Flat, with a depth, because a chain can be deeper than JSON parsers will nest."""
        entry = self.session.to_json() | {"depth": self.depth, "changes": [c.to_json() for c in self.changes]}
        return entry if self.calls is None else entry | {"calls": [call.to_json() for call in self.calls]}


def members(history: History, family_id: str, *, with_calls: bool = False) -> list[Member]:
    """Depth first. If the root is no longer on record, each of its children has depth 0."""
    family = list(sessions.select(history, "family_id = :id", {"id": family_id}))
    uses = tool_uses(history, family)
    children = defaultdict(list)
    for session in family:
        children[None if session.is_top else session.lineage.parent_id].append(session)
    found, stack = [], [(top, 0) for top in reversed(children[None])]
    while stack:
        session, depth = stack.pop()
        calls = calls_of(history, session) if with_calls else None
        found.append(Member(session, depth, changes_in(uses[session.id]), calls))
        stack += [(child, depth + 1) for child in reversed(children[session.id])]
    return found


def latest_families(history: History, limit: int) -> list[str]:
    """The ids of the families in which a session started most recently. The newest comes last."""
    found: dict[str, None] = {}
    query = "SELECT family_id FROM sessions WHERE +family_id IS NOT NULL ORDER BY start_ns DESC, id DESC"
    for (family_id,) in history.store.execute(query):
        found[family_id] = None
        if len(found) == limit:
            break
    return list(reversed(found))


def count_families(history: History) -> int:
    return int(history.store.execute("SELECT count(DISTINCT family_id) FROM sessions").fetchone()[0])


def family_total(history: History, family_id: str) -> Total:
    query = f"""SELECT count(DISTINCT id), {totals.SUMS} FROM sessions JOIN usage ON session_id = id
                WHERE family_id = ?"""
    count, *sums = history.store.execute(query, (family_id,)).fetchone()
    return Total(Spend(*sums) if count else Spend(), count)


def ancestors(history: History, session: SessionView) -> Iterator[SessionView]:
    """Nearest first."""
    while not session.is_top and (parent := sessions.session(history, session.lineage.parent_id or "")):
        yield (session := parent)


def children(history: History, session: SessionView) -> list[SessionView]:
    return list(sessions.select(history, "claimed_parent_id = :id AND NOT is_top", {"id": session.id}))
