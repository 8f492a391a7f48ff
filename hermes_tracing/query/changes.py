"""Edits to skills and memories: which agent made each one, under whom, and for which person."""

import heapq
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from hermes_tracing.hermes.state_db import StateDbError
from hermes_tracing.history.refresh import History
from hermes_tracing.history.tool_reading import read_tool_calls
from hermes_tracing.model.edits import Edit
from hermes_tracing.model.values import Json
from hermes_tracing.query import names, sessions
from hermes_tracing.query.filters import Filters, one_of, period_condition, read_tools_for, session_condition
from hermes_tracing.query.forms import Named, named_json
from hermes_tracing.query.sessions import SessionView
from hermes_tracing.store.tables import session_rows
from hermes_tracing.util.times import iso_time


class Change(NamedTuple):
    at_ns: int | None
    edit: Edit
    session: SessionView
    ancestors: list[SessionView]
    asked_by: Named | None
    diff: str | None = None
    diff_note: str | None = None
    """Why there is no diff although one was asked for, or what it leaves out."""

    def to_json(self) -> Json:
        edit, session = self.edit, self.session
        return {
            "at": iso_time(self.at_ns),
            "own_session_id": session.id,
            "session_type": session.type,
            "ancestors": [each.reference() for each in self.ancestors],
            **named_json("asked_by", self.asked_by),
            **named_json("job", session.job),
            "profile": session.profile,
            "tool": edit.tool,
            "action": edit.action,
            "skill": edit.skill,
            "memory": edit.memory,
            "certain": edit.certain,
            "diff": self.diff,
            "diff_note": self.diff_note,
        }


class ChangeCount(NamedTuple):
    """Like edits of one session, as ``show`` and ``tree`` summarise them."""

    edit: Edit
    times: int

    def to_json(self) -> Json:
        return {name: getattr(self.edit, name) for name in Edit._fields[1:]} | {"count": self.times}


def changes(
    histories: Sequence[History],
    filters: Filters,
    *,
    memory: bool = False,
    with_diffs: bool = False,
    limit: int | None = None,
    skip: int = 0,
) -> Iterator[Change]:
    """Newest first. The period, skill and person apply to the edit, and other filters to its session."""
    found = (_changes(history, filters, memory) for history in histories)
    newest_first = heapq.merge(*found, key=lambda each: each[1].at_ns or 0, reverse=True)
    for history, change, rowid in islice(newest_first, skip, limit and skip + limit):
        yield _with_diff(history, change, rowid) if with_diffs else change


def change_counts(history: History, of: Sequence[SessionView]) -> dict[str, list[ChangeCount]]:
    """By session id, each list in the order of the first edit of its kind."""
    read_tool_calls(history, [session.id for session in of if session.tools_unread])
    counts = {}
    for session in of:
        rows = session_rows.rows(
            history.store, "SELECT * FROM edits WHERE session_id = ? ORDER BY at_ns, rowid", [session.id]
        )
        kinds = Counter(_edit_in(row)._replace(call_id=None) for row in rows)
        counts[session.id] = [ChangeCount(*kind) for kind in kinds.items()]
    return counts


def _changes(history: History, filters: Filters, memory: bool) -> Iterator[tuple[History, Change, int]]:
    """Each change with its home and its rowid, from which its diff can be made."""
    read_tools_for(history, filters)
    condition, parameters = session_condition(history, replace(filters, skill=None, people=()))
    subjects = ["memory IS NOT NULL"] if memory else []
    if filters.skill is not None:
        subjects.append(one_of("skill", [filters.skill], parameters))
    query = f"""SELECT edits.rowid, edits.* FROM edits CROSS JOIN sessions ON id = session_id
                WHERE {condition} AND {period_condition("at_ns", filters)}
                AND ({" OR ".join(subjects) or "TRUE"})
                ORDER BY at_ns DESC, edits.rowid DESC"""
    people = names.person_ids(history, filters.people) if filters.people else None
    for row in session_rows.rows(history.store, query, parameters):
        if session := sessions.session(history, row["session_id"]):
            ancestors = list(sessions.ancestors(history, session))
            asker = row["person"] or _only_person(history, [session, *ancestors])
            if people is None or asker in people:
                change = Change(row["at_ns"], _edit_in(row), session, ancestors, names.person(history, asker))
                yield history, change, row["rowid"]


def _edit_in(row: sqlite3.Row) -> Edit:
    return Edit._make(row[name] for name in Edit._fields)._replace(certain=bool(row["certain"]))


def _only_person(history: History, chain: Iterable[SessionView]) -> str | None:
    """Hermes records only who spoke first, which says who asked only in a chat with one person."""
    with suppress(StateDbError):
        for session in chain:
            facts = history.database.starter(session.id) if session.has_row else {}
            if "user_id" in facts:
                return facts["user_id"] if facts.get("chat_type") == "dm" else None
    return None


def _with_diff(history: History, change: Change, rowid: int) -> Change:
    # Masking compiles many patterns, and may import Hermes.
    from hermes_tracing.query.diffs import diff_of

    edit = change.edit
    # Some providers number their calls afresh in each reply, so several edits can share a call id.
    (earlier,) = history.store.execute(
        """SELECT count(*) FROM edits WHERE session_id = ? AND call_id IS ? AND tool = ? AND action IS ?
               AND skill IS ? AND memory IS ? AND (coalesce(at_ns, 0), rowid) < (?, ?)""",
        (change.session.id, *edit[:5], change.at_ns or 0, rowid),
    ).fetchone()
    diff, note = diff_of(history, change.session.id, edit, earlier)
    return change._replace(diff=diff, diff_note=note)
