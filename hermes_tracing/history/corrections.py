"""Find the sessions that ``backfill`` made final with a lineage that today's rules contradict."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from hermes_tracing.history.backfill import has_traced_turns
from hermes_tracing.history.classifier import Classifier
from hermes_tracing.history.file_index import FileIndex
from hermes_tracing.history.home_history import History
from hermes_tracing.history.scan import Scan
from hermes_tracing.model.lineage import Lineage
from hermes_tracing.store import schema, session_rows


class Correction(NamedTuple):
    session_id: str
    was: Lineage
    now: Lineage
    """The same as ``was`` for a descendant, which changes only its root and its trace."""
    review_kind: str | None
    blocked_by: str | None
    """The session that was traced live, this one or a descendant, because of which it must stay as it is."""


def find_corrections(history: History) -> list[Correction]:
    """Parents come before their children. Nothing is changed."""
    store = history.store
    wrong = {each.session_id: each for each in _contradicted(history)}
    found = {key: each for key, each in wrong.items() if each.blocked_by}
    todo = [key for key in wrong if key not in found]
    while todo:
        session_id = todo.pop()
        if session_id not in found and (row := session_rows.read(store, session_id)):
            lineage = session_rows.lineage_in(row)
            unchanged = Correction(session_id, lineage, lineage, row["review_kind"], None)
            found[session_id] = wrong.get(session_id, unchanged)
            todo += session_rows.children(store, session_id)

    children: dict[str | None, list[Correction]] = {}
    for _, each in sorted(found.items()):
        children.setdefault(each.now.parent_id if each.now.parent_id in found else None, []).append(each)
    ordered = children.pop(None, [])
    for each in ordered:  # The list grows as it is read. Parents that form a cycle are never reached.
        ordered += children.pop(each.session_id, [])
    return ordered


def _contradicted(history: History) -> Iterator[Correction]:
    # Hermes's records are classified again in a scratch store, as if backfill had never run.
    with closing(sqlite3.connect("", isolation_level=None)) as scratch:
        schema.execute_all(scratch, schema.SPAN_TABLES + schema.SESSION_TABLES)
        files = FileIndex(scratch, history.home, ignores_backfill=True)
        Scan(history.home, scratch, history.database, files, history.progress).run(thorough=True)
        classifier = Classifier(scratch, history.database, files)
        for session_id in history.progress(session_rows.untraced(history.store), "Checking earlier results"):
            row, records = session_rows.read(history.store, session_id), classifier.records_of(session_id)
            if not (row and records and is_final(row)):
                continue
            was, now = session_rows.lineage_in(row), classifier.lineage_of(records)
            if now.type is None or now[:2] == was[:2]:
                continue
            # Records get pruned. Losing the evidence for a parent does not make that parent wrong.
            if was.parent_id and not (now.parent_id and classifier.records_of(was.parent_id)):
                continue
            yield Correction(session_id, was, now, records.review_kind, _traced_below(history, session_id))


def is_final(row: sqlite3.Row) -> bool:
    """Whether the session has ids, from its identity or from the keys in its file."""
    return bool(row["span_id"])


def _traced_below(history: History, session_id: str) -> str | None:
    """A session that ran with the plugin. Its spans refer to the ids of this one, which must then stay."""
    todo, seen = [session_id], set()
    while todo:
        if (each := todo.pop()) in seen:
            continue
        seen.add(each)
        row, records = session_rows.read(history.store, each), history.classifier.records_of(each)
        has_live_keys = records and any(file.stamp and not file.stamp.evidence for file in records.files)
        is_traced = row and not session_rows.lineage_in(row).is_reconstructed
        if is_traced or has_live_keys or has_traced_turns(history, each):
            return each
        todo += session_rows.children(history.store, each)
    return None
