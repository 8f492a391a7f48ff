"""Sessions: one by its id, or a filtered list."""

import heapq
import os
import sqlite3
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from hermes_tracing.hermes.home import profile_name
from hermes_tracing.history.refresh import History
from hermes_tracing.model.lineage import Lineage
from hermes_tracing.model.spend import TURN_PURPOSE, Spend, add_up
from hermes_tracing.model.values import Json
from hermes_tracing.query import names
from hermes_tracing.query.charges import SUMS, charges
from hermes_tracing.query.filters import STATUS, Filters, Parameters, period_condition, session_condition
from hermes_tracing.query.forms import Named, Total, named_json
from hermes_tracing.query.running import Activity, activity_of
from hermes_tracing.store.schema import CountedBy
from hermes_tracing.store.tables import session_rows
from hermes_tracing.util import clock
from hermes_tracing.util.progress import BATCH
from hermes_tracing.util.times import iso_time

RUNNING = "running"


class SessionView(NamedTuple):
    """All that the commands show of a session."""

    id: str
    lineage: Lineage
    family_id: str
    is_top: bool
    """It has no parent, or its parent is no longer on record."""
    start_ns: int | None
    trace_id: str | None
    span_id: str | None
    platform: str | None
    profile: str
    title: str | None
    job: Named | None
    scheduled_by: str | None
    kanban_task: str | None
    person: Named | None
    active_ns: int | None
    review_kind: str | None
    model: str | None
    status: str
    error_type: str | None
    failed_turns: int
    activity: Activity | None
    file: str | None
    file_session_id: str | None
    has_row: bool
    has_traced_turns: bool
    tools_unread: bool
    spend: Spend

    @property
    def type(self) -> str:
        return self.lineage.type_name

    def reference(self) -> Json:
        return {"own_session_id": self.id, "session_type": self.type}

    def to_json(self) -> Json:
        lineage = self.lineage
        return {
            "session_id": self.file_session_id or self.id,
            "session_type": self.type,
            "parent_session_id": lineage.parent_id,
            "own_session_id": self.id,
            "root_session_id": lineage.root_id,
            "trace_id": self.trace_id,
            "span_id": self.span_id,
            "file": self.file,
            "lineage_evidence": lineage.evidence,
            "candidates": [kind.value for kind in lineage.candidates],
            "reconstructed": lineage.is_reconstructed,
            "origin": lineage.origin_name,
            "trigger": lineage.trigger,
            "review_kind": self.review_kind,
            "platform": self.platform,
            "cron_job_id": self.job and self.job.id,
            "job_name": self.job and self.job.name,
            "scheduled_by": self.scheduled_by,
            "kanban_task_id": self.kanban_task,
            **named_json("person", self.person),
            "profile": self.profile,
            "title": self.title,
            "model": self.model,
            "started_at": iso_time(self.start_ns),
            "last_active_at": iso_time(self.active_ns),
            "status": self.status,
            "error_type": self.error_type,
            "running": self.activity and self.activity.to_json(),
            "usage": Total(self.spend, 1).to_json(),
        }


def session(history: History, session_id: str) -> SessionView | None:
    return next(select(history, "id = :id", {"id": session_id}), None)


def list_sessions(
    histories: Sequence[History], filters: Filters, limit: int | None = None
) -> Iterator[SessionView]:
    """Newest first, read as they are asked for. The period applies to a session's start."""

    def of_one_home(history: History) -> Iterator[SessionView]:
        condition, parameters = session_condition(history, filters)
        condition += f" AND {period_condition('start_ns', filters)}"
        return select(history, condition, parameters, f"start_ns DESC, id DESC LIMIT {limit or -1}")

    return islice(
        heapq.merge(*map(of_one_home, histories), key=lambda each: each.start_ns or 0, reverse=True), limit
    )


def ancestors(history: History, child: SessionView) -> Iterator[SessionView]:
    """Nearest first."""
    while not child.is_top and (parent := session(history, child.lineage.parent_id or "")):
        yield (child := parent)


def has_sessions(history: History) -> bool:
    return bool(history.store.execute("SELECT 1 FROM sessions LIMIT 1").fetchone())


def select(
    history: History, condition: str, parameters: Parameters, order: str = "+start_ns, id"
) -> Iterator[SessionView]:
    """By default oldest first. The plus sign keeps SQLite from walking the index of all start times."""
    # A running Hermes may have added a session since the families were linked. The next command shows it.
    query = f"""SELECT *, {STATUS} AS status FROM sessions
                WHERE +family_id IS NOT NULL AND {condition} ORDER BY {order}"""
    spend = f"""SELECT model, sum(calls * (counted_by != {CountedBy.HERMES} AND purpose = '{TURN_PURPOSE}')),
                       max(CASE WHEN counted_by != {CountedBy.HERMES} THEN nullif(person, '') END), {SUMS}
                FROM {charges(history)} WHERE session_id = ? GROUP BY model"""
    cursor = session_rows.rows(history.store, query, parameters | {"now": clock.now_ns()})
    while rows := cursor.fetchmany(BATCH):
        titles = history.titles([row["id"] for row in rows if row["has_row"]])
        for row in rows:
            yield _view(
                history, row, titles.get(row["id"]), history.store.execute(spend, (row["id"],)).fetchall()
            )


def _view(history: History, row: sqlite3.Row, title: str | None, by_model: list[Any]) -> SessionView:
    most_called = max((each for each in by_model if each[1]), key=lambda each: each[1], default=None)
    # In a shared chat, a subagent or a review works for whoever began the turn that started it.
    sender = next((each[2] for each in by_model if each[2]), None)
    is_running = row["status"] == RUNNING
    return SessionView(
        id=row["id"],
        lineage=session_rows.lineage_in(row),
        family_id=row["family_id"],
        is_top=bool(row["is_top"]),
        start_ns=row["start_ns"],
        trace_id=row["trace_id"],
        span_id=row["span_id"],
        platform=row["platform"],
        profile=profile_name(history.home),
        title=title,
        job=names.job(history, row["cron_job"]),
        scheduled_by=row["scheduled_by"],
        kanban_task=row["kanban_task"],
        person=names.person(history, row["recorded_person"] or sender or row["person"]),
        active_ns=row["active_ns"],
        review_kind=row["review_kind"],
        model=(most_called[0] or None) if most_called else row["recorded_model"],
        status=row["status"],
        error_type=None if is_running else row["last_turn_error"],
        failed_turns=row["failed_turns"],
        activity=activity_of(history.store, row["id"]) if is_running else None,
        file=row["file"] and history.files.path(os.fsdecode(row["file"])),
        file_session_id=row["file_session_id"],
        has_row=bool(row["has_row"]),
        has_traced_turns=is_running or bool(row["turns"]),
        tools_unread=bool(row["tools_unread"]),
        spend=add_up(Spend(*each[3:]) for each in by_model),
    )
