"""The names of people and cron jobs, which are looked up when an answer is shown."""

from collections.abc import Iterable
from contextlib import suppress

from hermes_tracing.hermes.state_db import StateDbError
from hermes_tracing.history.refresh import History
from hermes_tracing.query.forms import Named


def job(history: History, job_id: str | None) -> Named | None:
    known = history.jobs.get(job_id or "")
    return Named(job_id, known.name if known else None) if job_id else None


def person(history: History, person_id: str | None) -> Named | None:
    if not person_id:
        return None
    if person_id not in history.person_names:
        history.person_names[person_id] = _name_of(history, person_id)
    return Named(person_id, history.person_names[person_id])


def job_ids(history: History, given: Iterable[str]) -> set[str]:
    """Each text may be a job's id or its name."""
    wanted = {text.casefold() for text in given}
    return {*given, *(key for key, known in history.jobs.items() if (known.name or "").casefold() in wanted)}


def person_ids(history: History, given: Iterable[str]) -> set[str]:
    """Each text may be a person's id or name."""
    wanted = {text.casefold() for text in given}
    query = """SELECT id FROM people
               UNION SELECT DISTINCT recorded_person FROM sessions WHERE recorded_person IS NOT NULL"""
    people = filter(None, (person(history, each) for (each,) in history.store.execute(query).fetchall()))
    return {*given, *(each.id for each in people if (each.name or "").casefold() in wanted)}


def _name_of(history: History, person_id: str) -> str | None:
    store = history.store
    for (name,) in store.execute("SELECT name FROM people WHERE id = ?", (person_id,)).fetchall():
        return str(name)
    newest = "SELECT id FROM sessions WHERE recorded_person = ? ORDER BY start_ns DESC LIMIT 1"
    for (session_id,) in store.execute(newest, (person_id,)).fetchall():
        with suppress(StateDbError):
            return history.database.starter(session_id).get("user_name")
    return None
