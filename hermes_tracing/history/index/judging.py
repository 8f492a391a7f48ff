"""Bring a session's row in the store up to date with its own records."""

import json

from hermes_tracing.hermes.session_files import Ending, parse_time
from hermes_tracing.hermes.state_db import StateDb
from hermes_tracing.history.classifier import Classifier, Records
from hermes_tracing.history.index.placing import Claim
from hermes_tracing.history.index.spend import untraced_tasks, untraced_turns
from hermes_tracing.model.lineage import EVIDENCE, Provenance
from hermes_tracing.model.spend import TURN_PURPOSE, Spend, add_up
from hermes_tracing.model.values import clean_text
from hermes_tracing.store.database import transaction
from hermes_tracing.store.reading import sessions
from hermes_tracing.store.reading.sessions import SessionRow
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
    before = sessions.read(store, session_id) or SessionRow(session_id)
    records = classifier.records_of(session_id)
    totals.forget_untraced(store, session_id)
    if not (records or before.is_published):
        session_rows.delete(store, session_id)
        session_rows.enqueue_children(store, Queue.TO_PLACE, session_id)
        return
    row, is_reconstructed = _with_records(before, records), before.provenance != Provenance.TRACED
    if records and not row.is_published:
        lineage = classifier.lineage_of(records)
        is_reconstructed = lineage.is_reconstructed
        row = row._replace(
            claim=json.dumps(Claim.of(lineage, records.platform)),
            claimed_parent_id=lineage.parent_id and clean_text(lineage.parent_id),
            start_ns=records.start_ns,
            review_kind=records.review_kind,
            trace_id=records.stamp.trace_id if records.stamp else None,
            span_id=records.stamp.span_id if records.stamp else None,
        )
    elif is_reconstructed:
        # An identity outranks the records, but they can explain it as long as they agree with it.
        inferred = classifier.lineage_of(records) if records else None
        agrees = inferred and inferred.is_reconstructed and inferred.agrees_with(row.lineage)
        row = row._replace(
            evidence=clean_text(inferred.evidence) if inferred and agrees else EVIDENCE[Provenance.SETTLED],
            review_kind=row.review_kind or (records.review_kind if records else None),
        )
    session_rows.write(store, before, _count_untraced(store, database, row, records, is_reconstructed))
    session_rows.enqueue(store, Queue.TO_PLACE, [session_id])


def _with_records(row: SessionRow, records: Records | None) -> SessionRow:
    records = records or Records(row.id, None)
    newest = max(records.files, key=lambda each: each.last_updated or "", default=None)
    stopped = parse_time(newest.last_updated) if newest and newest.ends_with == Ending.TOOL_CALL else None
    return row._replace(
        file=records.file.encoded_name if records.file else None,
        file_session_id=records.file.held_id if records.file else None,
        has_row=bool(records.row),
        recorded_person=records.row.user_id if records.row else None,
        recorded_model=records.model,
        # A review follows only a finished turn.
        is_finished=bool(newest and (newest.ends_with == Ending.ANSWER or records.overwritten_by)),
        abandoned_ns=int((stopped.timestamp() + _ABANDONED_SECONDS) * clock.SECOND) if stopped else None,
    )


def _count_untraced(
    store: Store, database: StateDb, session: SessionRow, records: Records | None, is_reconstructed: bool
) -> SessionRow:
    """Store the spend that only Hermes saw. Returns the row with what follows from that."""
    has_traced_turns = bool(session.turns) or sessions.is_running(store, session.id)
    traced, row, start_ns = (
        totals.traced_charges(store, session.id),
        records and records.row,
        session.start_ns,
    )
    untraced = untraced_turns(row, start_ns, traced, database, is_old=is_reconstructed) if row else []
    has_untraced_calls = bool(untraced)
    has_untraced_turns = has_untraced_calls or not has_traced_turns
    # If every turn was traced, so was every other call, though Hermes may file it under another session.
    if row and row.tasks and (has_untraced_turns or session.lacks_auxiliary_spans):
        reviews = (totals.traced_charges(store, each) for each in sessions.traced_reviews(store, session.id))
        untraced += untraced_tasks(row, start_ns, traced, add_up(c.spend for each in reviews for c in each))
    if not (traced or has_untraced_calls):
        # Nothing happened in a session that has only an empty row, or a traced turn without calls.
        has_worked = not row or row.message_count > 1 or session.file is not None
        nothing = Spend(unrecorded_sessions=int(has_worked and not has_traced_turns))
        untraced.append(Charge(start_ns, session.recorded_model, TURN_PURPOSE, nothing))
    for charge in untraced:
        totals.add_charge(store, session.id, charge)
    times = [start_ns, session.last_turn_ns, *(charge.time_ns for charge in traced)]
    if records and has_untraced_turns:
        times += _recorded_times(records, database)
    return session._replace(
        active_ns=max(filter(None, times), default=None),
        tools_unread=bool(records) and (is_reconstructed or has_untraced_turns),
    )


def _recorded_times(records: Records, database: StateDb) -> list[int]:
    """When the session last added a message."""
    written = (parse_time(file.last_updated) for file in records.files)
    seconds = [time.timestamp() for time in written if time]
    seconds.append((records.row and database.last_message_time(records.row)) or 0)
    return [int(each * clock.SECOND) for each in seconds]
