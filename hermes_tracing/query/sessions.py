"""Sessions: one by its id, or a filtered list."""

import os
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from hermes_tracing.history.home_history import History
from hermes_tracing.model.lineage import Lineage
from hermes_tracing.model.spend import Spend, add_up
from hermes_tracing.query.filters import STATUS, Filters, Parameters, period_condition, session_condition
from hermes_tracing.query.forms import Json, Total, iso_time
from hermes_tracing.store import session_rows, totals
from hermes_tracing.store.schema import CountedBy
from hermes_tracing.util import clock

RUNNING = "running"

_SPEND_BY_MODEL = f"""
    SELECT model, max(counted_by != {CountedBy.HERMES}), {totals.SUMS}
    FROM usage WHERE session_id = ? GROUP BY model
"""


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
    cron_job: str | None
    review_kind: str | None
    model: str | None
    status: str
    error_type: str | None
    file: str | None
    file_session_id: str | None
    has_row: bool
    has_traced_turns: bool
    tools_unread: bool
    spend: Spend

    @property
    def type(self) -> str:
        return self.lineage.type_name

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
            "cron_job_id": self.cron_job,
            "model": self.model,
            "started_at": iso_time(self.start_ns),
            "status": self.status,
            "error_type": self.error_type,
            "usage": Total(self.spend, 1).to_json(),
        }


def session(history: History, session_id: str) -> SessionView | None:
    return next(select(history, "id = :id", {"id": session_id}), None)


def list_sessions(history: History, filters: Filters, limit: int | None = None) -> Iterator[SessionView]:
    """Newest first, read as they are asked for. The period applies to a session's start."""
    condition, parameters = session_condition(history, filters)
    condition += f" AND {period_condition('start_ns', filters)}"
    return select(history, condition, parameters, f"start_ns DESC, id DESC LIMIT {limit or -1}")


def has_sessions(history: History) -> bool:
    return bool(history.store.execute("SELECT 1 FROM sessions LIMIT 1").fetchone())


def select(
    history: History, condition: str, parameters: Parameters, order: str = "+start_ns, id"
) -> Iterator[SessionView]:
    """By default oldest first. The plus sign keeps SQLite from walking the index of all start times."""
    # A running Hermes may have added a session since the families were linked. The next command shows it.
    query = f"""SELECT *, {STATUS} AS status FROM sessions
                WHERE +family_id IS NOT NULL AND {condition} ORDER BY {order}"""
    for row in session_rows.rows(history.store, query, parameters | {"now": clock.now_ns()}):
        yield _view(history, row)


def _view(history: History, row: sqlite3.Row) -> SessionView:
    by_model = [
        (model, is_traced, Spend(*sums))
        for model, is_traced, *sums in history.store.execute(_SPEND_BY_MODEL, (row["id"],))
    ]
    traced = {model: spend.calls for model, is_traced, spend in by_model if is_traced}
    is_running = row["status"] == RUNNING
    return SessionView(
        row["id"],
        session_rows.lineage_in(row),
        row["family_id"],
        bool(row["is_top"]),
        row["start_ns"],
        row["trace_id"],
        row["span_id"],
        row["platform"],
        row["cron_job"],
        row["review_kind"],
        (max(traced, key=traced.__getitem__) or None) if traced else row["recorded_model"],
        row["status"],
        None if is_running else row["last_turn_error"],
        row["file"] and history.files.path(os.fsdecode(row["file"])),
        row["file_session_id"],
        bool(row["has_row"]),
        is_running or bool(row["turns"]),
        bool(row["tools_unread"]),
        add_up(spend for _, _, spend in by_model),
    )
