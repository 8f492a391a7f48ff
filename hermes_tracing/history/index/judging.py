"""Bring a session's row in the store up to date with its own records."""

import json

from hermes_tracing.hermes.session_files import Ending, parse_time
from hermes_tracing.hermes.state_db import StateDb
from hermes_tracing.history.classifier import Classifier, Records
from hermes_tracing.history.index.spend import untraced_tasks, untraced_turns
from hermes_tracing.model.lineage import EVIDENCE, Provenance
from hermes_tracing.model.spend import TURN_PURPOSE, Spend, add_up
from hermes_tracing.model.values import clean_text
from hermes_tracing.store.database import transaction
from hermes_tracing.store.schema import Store
from hermes_tracing.store.tables import session_rows, totals
from hermes_tracing.store.tables.session_rows import Queue
from hermes_tracing.store.tables.totals import Charge
from hermes_tracing.util import clock
from hermes_tracing.util.progress import Progress, in_batches

# An untraced turn that has been silent for this long is not going to finish.
_ABANDONED_SECONDS = 3600


def judge_queued(store: Store, classifier: Classifier, database: StateDb, progress: Progress) -> None:
    for batch in in_batches(session_rows.queued(store, Queue.TO_JUDGE), "Classifying sessions", progress):
        with transaction(store):
            for session_id in batch:
                if session_rows.dequeue(store, Queue.TO_JUDGE, session_id):
                    _judge(store, classifier, database, session_id)


def _judge(store: Store, classifier: Classifier, database: StateDb, session_id: str) -> None:
    known, records = session_rows.read(store, session_id), classifier.records_of(session_id)
    columns = _file_columns(records)
    if known and known["is_published"]:
        start_ns, is_reconstructed = known["start_ns"], known["provenance"] != Provenance.TRACED
        if is_reconstructed:
            # An identity outranks the records, but they can explain it as long as they agree with it.
            inferred = classifier.lineage_of(records) if records else None
            agrees = (
                inferred and inferred.is_reconstructed and inferred[:2] == (known["type"], known["parent_id"])
            )
            columns["evidence"] = (
                clean_text(inferred.evidence) if inferred and agrees else EVIDENCE[Provenance.SETTLED]
            )
            columns["review_kind"] = known["review_kind"] or (records and records.review_kind)
    elif records:
        lineage = classifier.lineage_of(records)
        start_ns, is_reconstructed = records.start_ns, lineage.is_reconstructed
        columns |= {
            "claim": json.dumps([*lineage, records.platform]),
            "claimed_parent_id": lineage.parent_id and clean_text(lineage.parent_id),
            "start_ns": start_ns,
            "review_kind": records.review_kind,
            "trace_id": records.stamp and records.stamp.trace_id,
            "span_id": records.stamp and records.stamp.span_id,
        }
    else:
        if known:
            totals.forget_untraced(store, session_id)
            session_rows.delete(store, session_id)
            session_rows.enqueue_children(store, Queue.TO_PLACE, session_id)
        return

    has_traced_turns = bool(known and known["turns"]) or session_rows.is_running(store, session_id)
    totals.forget_untraced(store, session_id)
    traced, row = totals.traced_charges(store, session_id), records and records.row
    untraced = untraced_turns(row, start_ns, traced, database, is_old=is_reconstructed) if row else []
    has_untraced_calls = bool(untraced)
    # If every turn was traced, so was every other call, though perhaps not under the same session as in
    # Hermes.
    if row and row.tasks and (untraced or not (known and has_traced_turns) or known["lacks_auxiliary_spans"]):
        reviews = [
            totals.traced_charges(store, each) for each in session_rows.traced_reviews(store, session_id)
        ]
        untraced += untraced_tasks(row, start_ns, traced, add_up(c.spend for each in reviews for c in each))
    if not (traced or has_untraced_calls):
        # Nothing happened in a session that has only an empty row, or a traced turn without calls.
        has_worked = not row or row.message_count > 1 or bool(records and records.files)
        nothing = Spend(unrecorded_sessions=int(has_worked and not has_traced_turns))
        untraced.append(Charge(start_ns, records.model if records else None, TURN_PURPOSE, nothing))
    for charge in untraced:
        totals.add_charge(store, session_id, charge)

    times = [start_ns, known and known["last_turn_ns"], *(charge.time_ns for charge in traced)]
    if records and (has_untraced_calls or not has_traced_turns):
        times += _recorded_times(records, database)
    columns["active_ns"] = max(filter(None, times), default=None)
    columns["tools_unread"] = bool(records) and (
        is_reconstructed or has_untraced_calls or not has_traced_turns
    )
    session_rows.write(store, session_id, columns)
    session_rows.enqueue(store, Queue.TO_PLACE, [session_id])


def _file_columns(records: Records | None) -> dict[str, object]:
    file = records and records.file
    newest = max(records.files, key=lambda each: each.last_updated or "", default=None) if records else None
    stopped = parse_time(newest.last_updated) if newest and newest.ends_with == Ending.TOOL_CALL else None
    return {
        "file": file and file.encoded_name,
        "file_session_id": file and file.held_id,
        "has_row": bool(records and records.row),
        "recorded_person": records and records.row and records.row.user_id,
        "recorded_model": records and records.model,
        # A review follows only a finished turn.
        "is_finished": bool(
            newest and records and (newest.ends_with == Ending.ANSWER or records.overwritten_by)
        ),
        "abandoned_ns": stopped and int((stopped.timestamp() + _ABANDONED_SECONDS) * clock.SECOND),
    }


def _recorded_times(records: Records, database: StateDb) -> list[int]:
    """When the session last added a message."""
    written = (parse_time(file.last_updated) for file in records.files)
    seconds = [time.timestamp() for time in written if time]
    seconds.append((records.row and database.last_message_time(records.row)) or 0)
    return [int(each * clock.SECOND) for each in seconds]
