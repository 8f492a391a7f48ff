"""Remove the content and the names that we hold of a session or a person, and leave the totals."""

import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from hermes_tracing.hermes.home import path_of
from hermes_tracing.history.refresh import History
from hermes_tracing.model.causes import FORGOTTEN_PERSON
from hermes_tracing.recording.journal_redaction import redact_journals
from hermes_tracing.store import creators, persons, redaction
from hermes_tracing.store.database import transaction
from hermes_tracing.store.reading import sessions
from hermes_tracing.store.reading.removals import Removal
from hermes_tracing.store.redaction import Redaction
from hermes_tracing.trajectories import pruning
from hermes_tracing.trajectories.marks import read_marks
from hermes_tracing.util.files import open_private


class Plan(NamedTuple):
    redaction: Redaction
    people: dict[str, str | None]
    """The names, by id, of those whom the store will no longer know."""
    files: list[Path]
    diffs: list[Path]
    spans: list[int]
    creators: list[Path]
    # The rest stays.
    shared_chats: list[str]
    other_files: list[Path]
    in_state_db: list[str]


def known_people(history: History) -> dict[str, str | None]:
    """Everyone's name, by id. Someone who only approved a command is in nothing but a span."""
    ids = set().union(*persons.people_by_session(history.store).values())
    known: dict[str, str | None] = dict.fromkeys(ids)
    known |= {person.id: person.name for _, _, person in creators.people(history.path)}
    known |= redaction.people_in_spans(history.spans)
    known |= persons.names(history.store)
    known.pop(FORGOTTEN_PERSON, None)
    return known


def plan_for_session(history: History, session_id: str) -> Plan:
    """Everything below the session goes too, since it copied the conversation or worked on it."""
    below, waiting = set(), [session_id]
    while waiting:
        if (each := waiting.pop()) not in below:
            below.add(each)
            waiting += sessions.children(history.store, each)
    inside, outside = set[str](), set[str]()
    for each, people in persons.people_by_session(history.store).items():
        (inside if each in below else outside).update(people)
    names = persons.names(history.store)
    return _plan(history, Redaction(below), {each: names.get(each) for each in inside - outside}, [])


def plan_for_person(history: History, person: str, name: str | None) -> Plan:
    theirs = {
        session_id: people
        for session_id, people in persons.people_by_session(history.store).items()
        if person in people
    }
    own = {session_id for session_id, people in theirs.items() if len(people) == 1}
    # A review copies its parent's messages, whoever's turn it followed.
    own.update([review for each in own for review in sessions.traced_reviews(history.store, each)])
    return _plan(history, Redaction(own, {person}), {person: name}, sorted(theirs.keys() - own))


def _plan(history: History, what: Redaction, people: dict[str, str | None], shared: list[str]) -> Plan:
    marks, folder = read_marks(history.folder), history.folder
    paths, in_state_db = set(), []
    for session_id in sorted([*what.sessions, *shared]):
        records = history.classifier.records_of(session_id)
        in_state_db += [session_id] if records and records.row else []
        if session_id in what.sessions:
            paths.add(path_of(history.path, session_id))
            paths.update(Path(file.path) for file in (records.files if records else ()))
    present = sorted(filter(os.path.lexists, paths))
    ours = {path for path in present if path.name in marks and pruning.is_still_ours(path, path.lstat())}
    return Plan(
        redaction=what,
        people=people,
        files=sorted(ours),
        diffs=pruning.diffs_of(folder, what.sessions),
        spans=redaction.affected_spans(history.spans, what),
        creators=[
            path
            for path, session_id, person in creators.people(history.path)
            if person.id in what.people or session_id in what.sessions
        ],
        shared_chats=shared,
        other_files=[path for path in present if path not in ours],
        in_state_db=in_state_db,
    )


def forget(history: History, plan: Plan) -> None:
    """The store changes last, so that an interrupted command can find the same things again."""
    folder, store = history.folder, history.store
    for path in plan.files:
        path.unlink(missing_ok=True)
        (folder.written / path.name).unlink(missing_ok=True)
    pruning.remove_diffs(plan.diffs)
    for path in plan.creators:
        creators.forget_person(path)
    with history.writing(), transaction(store):
        starters = [each for person in plan.redaction.people for each in persons.begun_by(store, person)]
        _remember(folder.forgotten, plan.redaction.sessions, starters)
        # A running Hermes may have stored more since the plan was made.
        _redact(history, plan.redaction)
        persons.remove(store, plan.redaction, plan.people)


def of_deleted_conversations(history: History) -> tuple[Redaction, list[int], list[Path]]:
    """What `prune` removes besides trajectory files: the content in stored spans, and diffs."""
    folder = history.folder
    with_diffs = set(os.listdir(folder.edits)) if folder.edits.is_dir() else set()
    candidates = {each for (each,) in history.spans.execute("SELECT DISTINCT session_id FROM spans")}
    everyone = history.store.execute("SELECT id FROM sessions") if with_diffs else ()
    candidates.update(each for (each,) in everyone if folder.edits_of(each).name in with_diffs)
    reasons = {each: reason for each in candidates if (reason := history.why_hidden(each))}
    what = Redaction({each for each in reasons if reasons[each] is Removal.FORGOTTEN}, deleted=set(reasons))
    return what, redaction.affected_spans(history.spans, what), pruning.diffs_of(folder, reasons)


def redact(history: History, what: Redaction) -> None:
    with history.writing(), transaction(history.store):
        _redact(history, what)


def _redact(history: History, what: Redaction) -> None:
    redact_journals(history.folder, history.store, what)
    redaction.redact_spans(history.store, what)


def _remember(path: Path, session_ids: Collection[str], starters: Collection[str]) -> None:
    """Only sessions are named, so the file says nothing of the person. ``Forgotten`` reads it."""
    with os.fdopen(open_private(path, os.O_WRONLY | os.O_APPEND), "ab") as file:
        file.write(f"\n{json.dumps([sorted(session_ids), sorted(starters)])}".encode())
        file.flush()
        os.fsync(file.fileno())
