"""Find the lineage of a session that an agent is about to continue, on that agent's thread."""

import os
from pathlib import Path
from typing import NamedTuple

from hermes_tracing.hermes.home import path_of
from hermes_tracing.hermes.state_db import Row, StateDb, StateDbError
from hermes_tracing.history.old_identities import IdentityMaker
from hermes_tracing.history.row_rules import judge_row
from hermes_tracing.history.verdicts import BRANCH, in_a_cycle
from hermes_tracing.model.lineage import Identity, Lineage, Provenance, SessionType
from hermes_tracing.recording.recorder import Recorder
from hermes_tracing.util import clock

_BUSY_SECONDS = 0.05

Chain = list[tuple[Row, Lineage]]


class Parent(NamedTuple):
    identity: Identity | None
    """``None`` while its own lineage is unsettled, since an identity is final."""
    root_id: str


def adopt(recorder: Recorder, home: Path, session_id: str) -> Identity | None:
    """Publish the session and the ancestors that it lacks. ``None`` for a conversation that is new."""
    chain, above = _ancestry(recorder, home, session_id)
    if not chain:
        return None
    row, verdict = chain[0]
    if not (row.has_called_model or verdict.parent_id):
        return None
    # Whatever it once was, it is being run as a conversation.
    chain[0] = row, verdict._replace(type=verdict.type or SessionType.USER)
    begins_now = verdict.trigger == BRANCH and not row.has_called_model
    return _publish(recorder, home, chain, above, row if begins_now else None).identity


def adopt_as_parent(recorder: Recorder, home: Path, session_id: str) -> Parent | None:
    """The same for a session that is only being named. ``None`` if Hermes has no record of it."""
    chain, above = _ancestry(recorder, home, session_id)
    if chain:
        return _publish(recorder, home, chain, above, None)
    # Settling it would take every file in the home.
    return Parent(None, session_id) if os.path.exists(path_of(home, session_id)) else None


def _publish(
    recorder: Recorder, home: Path, chain: Chain, parent: Identity | None, new: Row | None
) -> Parent:
    top_row, top_verdict = chain[-1]
    root_id = parent.root_id if parent else top_verdict.parent_id or top_row.id
    maker = IdentityMaker(home, recorder.source, recorder.find)
    for row, verdict in reversed(chain):
        if verdict.type is None:
            parent = None
            continue
        start_ns = None if row.started_at is None else int(row.started_at * clock.SECOND)
        provenance = Provenance.TRACED if row is new else Provenance.SETTLED
        lineage = verdict._replace(root_id=root_id, provenance=provenance)
        parent = recorder.publish(maker.make(row.id, lineage, parent, start_ns=start_ns, platform=row.source))
    return Parent(parent, root_id)


def _ancestry(recorder: Recorder, home: Path, session_id: str) -> tuple[Chain, Identity | None]:
    """The session and its ancestors, youngest first, and then the one that is already published."""
    try:
        with StateDb(home, wait=_BUSY_SECONDS, inside_hermes=True) as database:
            return _climb(recorder, database, session_id)
    except StateDbError:
        return [], None


def _climb(recorder: Recorder, database: StateDb, session_id: str) -> tuple[Chain, Identity | None]:
    chain: Chain = []
    positions: dict[str, int] = {}
    row = database.row(session_id)
    while row:
        positions[row.id] = len(chain)
        parent = database.row(row.parent_id) if row.parent_id else None
        verdict = judge_row(row, parent, database)
        chain.append((row, verdict))
        if verdict.parent_id is None:
            break
        if verdict.parent_id in positions:
            entry, its_verdict = chain[positions[verdict.parent_id]]
            return [*chain[: positions[entry.id]], (entry, in_a_cycle(its_verdict.parent_id))], None
        if known := recorder.find(verdict.parent_id):
            return chain, known
        row = parent or database.row(verdict.parent_id)
    return chain, None
