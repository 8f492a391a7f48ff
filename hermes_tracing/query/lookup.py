"""Find the session that a person means by an id, the start of one, or a trajectory file."""

import os

from hermes_tracing.hermes.session_files import OldFile, is_session_file
from hermes_tracing.history.home import Home
from hermes_tracing.history.rules.keys import ID
from hermes_tracing.model.values import clean_text
from hermes_tracing.query import sessions
from hermes_tracing.query.sessions import SessionView
from hermes_tracing.query.sql import Sql

_CANDIDATES_SHOWN = 5


class NotFoundError(Exception):
    """The message says what was found instead."""


class NoSuchSessionError(Exception):
    """This home has nothing by that name, so another may."""


def by_name(home: Home, given: str) -> SessionView:
    name = os.path.basename(given)
    if file := home.files.get(name):
        return by_file(home, file)
    _require_usable(home, name)
    whole, prefix = clean_text(given), clean_text(given.removeprefix("session_").removesuffix(".json"))
    if exact := sessions.session(home, whole) or sessions.session(home, prefix):
        return exact
    condition = Sql(
        """{prefix} != '' AND (id BETWEEN {whole} AND {whole} || char(0x10FFFF)
                               OR id BETWEEN {prefix} AND {prefix} || char(0x10FFFF))""",
        whole=whole,
        prefix=prefix,
    )
    found = list(sessions.select(home, condition, limit=_CANDIDATES_SHOWN))
    if len(found) == 1:
        return found[0]
    if found:
        (count,) = Sql("SELECT count(*) FROM sessions WHERE {it}", it=condition).run(home.store).fetchone()
        raise NotFoundError(
            f"{count} sessions begin with {given}: {_ids(found)}{', ...' if count > len(found) else ''}"
        )
    _require_usable(home, f"session_{prefix}.json")
    if orphans := list(sessions.select(home, Sql("family_id = {id} AND is_top", id=whole))):
        raise NotFoundError(f"{given} is no longer on record, but it started these: {_ids(orphans)}")
    raise NoSuchSessionError(f"there is no such file, and no session in {home.path} begins with {given!r}.")


def by_file(home: Home, file: OldFile) -> SessionView:
    owners = list(home.classifier.owners_of(file))
    # If a review overwrote its parent's file, the name stands for the parent and a copy for the review.
    for session_id in owners if is_session_file(file.name) else reversed(owners):
        if session := sessions.session(home, session_id):
            return session
    raise NotFoundError(f"{file.name} changed while it was being read. Try again.")


def original_of(home: Home, copy: OldFile) -> OldFile | None:
    """The file in the home that this one is, or is a copy of. The copy may have been renamed."""
    ids = {copy.held_id, copy.stamp.own_id if copy.stamp else copy.held_id}
    files = {file.name: file for each in ids for file in home.files.with_key(ID + each)}
    if namesake := home.files.get(copy.name):
        files[namesake.name] = namesake
    originals = [
        each
        for each in files.values()
        if (each.held_id, each.last_updated, each.body or copy.body)
        == (copy.held_id, copy.last_updated, copy.body or each.body)
        and (each.stamp == copy.stamp or not copy.stamp)
        and (each.name == copy.name or (copy.last_updated and not is_session_file(copy.name)))
    ]
    return originals[0] if len(originals) == 1 else None


def _require_usable(home: Home, name: str) -> None:
    if problem := home.files.problem(name):
        raise NotFoundError(f"{name} is not a usable trajectory file: {problem}.")


def _ids(found: list[SessionView]) -> str:
    return ", ".join(session.id for session in found[:_CANDIDATES_SHOWN])
