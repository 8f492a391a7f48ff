"""Find the lineage that ``backfill`` made final and today's rules contradict, and replace it everywhere."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from hermes_tracing.history.classifier import Classifier
from hermes_tracing.history.index.file_index import FileIndex
from hermes_tracing.history.index.scan import Scan
from hermes_tracing.history.refresh import History
from hermes_tracing.history.settle.backfill import Backfill, has_traced_turns
from hermes_tracing.history.settle.chain import IdentityMaker
from hermes_tracing.model.lineage import Identity, Lineage, Provenance
from hermes_tracing.model.spans import Source
from hermes_tracing.store import schema
from hermes_tracing.store.database import transaction
from hermes_tracing.store.identities import Identities
from hermes_tracing.store.tables import session_rows
from hermes_tracing.trajectories.stamps import ChangedMeanwhileError, write_stamp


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


def apply_corrections(history: History, corrections: Sequence[Correction], source: Source) -> dict[str, str]:
    """Returns the sessions that could not be corrected, each with the reason."""
    allowed = [each for each in corrections if not each.blocked_by]
    identities = _new_identities(history, allowed, source)
    failures: dict[str, str] = {}
    unfinished_parents: set[str | None] = set()
    # Children go first. As long as the session at the top is wrong, another run redoes everything below it.
    for each in reversed(allowed):
        try:
            if each.session_id in unfinished_parents:
                failures[each.session_id] = "one of its descendants could not be corrected"
            elif identity := identities[each.session_id]:
                _replace(history, identity, each.now.evidence)
        except (ChangedMeanwhileError, FileNotFoundError):
            failures[each.session_id] = "its file changed meanwhile"
        except OSError as error:
            failures[each.session_id] = error.strerror or str(error)
        if each.session_id in failures:
            unfinished_parents.add(each.now.parent_id)
    history.update()
    return failures


def _new_identities(
    history: History, corrections: Sequence[Correction], source: Source
) -> dict[str, Identity | None]:
    """Each gets a new span id, because the old one may have been sent with the old lineage."""
    backfill = Backfill(history, source)
    maker = IdentityMaker(history.home, source, Identities(history.folder).find)
    identities: dict[str, Identity | None] = {}
    roots: dict[str, str] = {}
    for each in corrections:
        row, parent_id = session_rows.read(history.store, each.session_id), each.now.parent_id
        if parent_id is None:
            parent, root_id = None, each.session_id
        elif parent_id in identities:
            parent, root_id = identities[parent_id], roots[parent_id]
        else:
            above = session_rows.read(history.store, parent_id)
            parent, root_id = backfill.identity_of(parent_id), above["root_id"] if above else parent_id
        identities[each.session_id], roots[each.session_id] = None, root_id
        if row and each.now.type and row["start_ns"] is not None:
            identities[each.session_id] = maker.make(
                each.session_id,
                each.now._replace(root_id=root_id, provenance=Provenance.SETTLED),
                parent,
                start_ns=row["start_ns"],
                platform=row["platform"],
                review_kind=each.review_kind,
            )
    return identities


def _replace(history: History, identity: Identity, evidence: str) -> None:
    """The store is changed last, since it is what tells a later run that the work is done."""
    records = history.classifier.records_of(identity.session_id)
    files = [
        write_stamp(file, identity, evidence) for file in (records.files if records else ()) if file.stamp
    ]
    Identities(history.folder).correct(identity)
    with transaction(history.store):
        for file in files:
            history.files.put(file)
        session_rows.withdraw(history.store, identity.session_id)
        session_rows.publish(history.store, [identity])
