"""Find the lineage of a session that an agent is about to continue, without holding that agent up."""

import os
import threading
import time
from contextlib import suppress
from dataclasses import fields, replace
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from hermes_tracing.hermes.home import path_of
from hermes_tracing.hermes.ids import cron_job_of
from hermes_tracing.hermes.state_db import StateDb, StateDbError, StateRow
from hermes_tracing.history.rules.row_rules import judge_row
from hermes_tracing.history.rules.verdicts import BRANCH, ID_RESOLUTION, in_a_cycle, time_in_id
from hermes_tracing.history.settle.chain import IdentityMaker
from hermes_tracing.history.settle.pending import PendingIdentity, with_reserved_ids
from hermes_tracing.history.settle.recovery import recover
from hermes_tracing.model.lineage import Identity, Lineage, NewerFormatError, Provenance, SessionType
from hermes_tracing.recording.recorder import Recorder
from hermes_tracing.store.identities import Identities
from hermes_tracing.util import clock
from hermes_tracing.util.guard import guard, warn_once

_BUSY_SECONDS = 0.05
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.1, 30

Chain = list[tuple[StateRow, Lineage]]

# By process, home and session. A forked child does not inherit the threads that retry.
_pending: dict[tuple[int, Path, str], PendingIdentity] = {}


class Parent(NamedTuple):
    identity: Identity | None
    """``None`` while its own lineage is unsettled, since an identity is final."""
    root_id: str


def adopt(recorder: Recorder, home: Path, session_id: str, *, may_defer: bool = True) -> Identity | None:
    """The identity of a session that has a past, or ``None`` for a new conversation.

    If state.db cannot be read, the result is a ``PendingIdentity``, and a background thread tries again.
    A caller that knows the lineage itself passes ``may_defer=False``, and then gets ``None``.
    """
    if known := recover(home, session_id, recorder.source):
        return known
    try:
        return _adopt_from_database(recorder, home, session_id, _reserved(recorder, session_id))
    except StateDbError as error:
        if not may_defer or _is_clearly_new(session_id, error):
            return None
        warn_once(f"lineage in {home}", f"{error}. A session's lineage is left open until it can be read.")
        return _defer(recorder, home, session_id)


def adopt_as_parent(recorder: Recorder, home: Path, session_id: str) -> Parent | None:
    """Like ``adopt``, for a session that is only named as a parent. ``None`` if it is not on record."""
    if known := recover(home, session_id, recorder.source):
        return Parent(known, known.root_id)
    with suppress(StateDbError), _open(home) as database:
        chain, above = _ancestry(recorder, database, session_id)
        if chain:
            return _publish(recorder, home, chain, above, None)
    # Classifying it from its file would mean reading every file in the home.
    return Parent(None, session_id) if os.path.exists(path_of(home, session_id)) else None


def _open(home: Path) -> StateDb:
    return StateDb(home, wait=_BUSY_SECONDS, inside_hermes=True)


def _adopt_from_database(
    recorder: Recorder, home: Path, session_id: str, reserved: Identity | None
) -> Identity | None:
    with _open(home) as database:
        chain, above = _ancestry(recorder, database, session_id)
        row, verdict = chain[0] if chain else (None, None)
        has_past = bool(row and row.has_called_model)
        if row and reserved:  # By now the row may also count calls that we traced.
            has_past = database.has_reply_before(row, reserved.start_ns / clock.SECOND)
    if not (row and verdict and (has_past or verdict.parent_id)):
        if not reserved:
            return None
        root = Lineage(SessionType.USER, None, "", provenance=Provenance.TRACED)
        maker = IdentityMaker(home, recorder.source, recorder.find)
        identity = maker.make(
            session_id, root, None, start_ns=reserved.start_ns, platform=row.source if row else None
        )
        return recorder.publish(with_reserved_ids(identity, reserved))
    # A session of unknown type is being run as a conversation now, so that is what it becomes.
    chain[0] = row, verdict._replace(type=verdict.type or SessionType.USER)
    begins_now = verdict.trigger == BRANCH and not has_past
    return _publish(recorder, home, chain, above, row if begins_now else None, reserved).identity


def _reserved(recorder: Recorder, session_id: str) -> Identity | None:
    try:
        return Identities(recorder.folder).reserved(session_id)
    except (OSError, NewerFormatError):
        return None


def _is_clearly_new(session_id: str, error: StateDbError) -> bool:
    """Whether the session can only be a root. A lock soon passes, but damage must not stop all tracing."""
    if cron_job_of(session_id):
        return True
    if error.is_locked:
        return False
    # Splits and subagents have generated ids, and Hermes cannot make a branch without its database.
    generated_at = time_in_id(session_id)
    if generated_at is None:
        return True
    try:
        psutil = import_module("psutil")  # Every Hermes has it, but it is no dependency of ours.
    except ImportError:
        return False
    started: float = psutil.Process().create_time()
    return generated_at.year > 1970 and (generated_at + ID_RESOLUTION).timestamp() > started


def _defer(recorder: Recorder, home: Path, session_id: str) -> Identity:
    reserved = Identity.new(session_id, SessionType.USER, source=recorder.source)
    with suppress(OSError, NewerFormatError):  # The ids then last only as long as this process.
        reserved = Identities(recorder.folder).reserve(reserved)
    key = os.getpid(), home, session_id
    new = PendingIdentity(**{field.name: getattr(reserved, field.name) for field in fields(reserved)})
    pending = _pending.setdefault(key, new)

    def retry() -> None:
        delay: float = _FIRST_RETRY_SECONDS
        with guard:
            while not pending.is_settled:
                time.sleep(delay)
                delay = min(2 * delay, _LAST_RETRY_SECONDS)
                with suppress(StateDbError):
                    final = recorder.find(session_id) or _adopt_from_database(
                        recorder, home, session_id, reserved
                    )
                    assert final  # With reserved ids, even a new conversation is published.
                    pending.settle(final)
        del _pending[key]

    if pending is new:
        threading.Thread(target=retry, name="hermes-tracing-lineage", daemon=True).start()
    return pending


def _publish(
    recorder: Recorder,
    home: Path,
    chain: Chain,
    parent: Identity | None,
    new: StateRow | None,
    reserved: Identity | None = None,
) -> Parent:
    """Publish a chain from the top down. ``reserved`` has the ids that its first session must get."""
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
        identity = maker.make(row.id, lineage, parent, start_ns=start_ns, platform=row.source)
        if reserved and not parent:  # The family joins the trace that the turns are already in.
            identity = replace(identity, trace_id=reserved.trace_id)
        if its_own := reserved if reserved and row is chain[0][0] else _reserved(recorder, row.id):
            identity = with_reserved_ids(identity, its_own)
        parent = recorder.publish(identity)
    return Parent(parent, root_id)


def _ancestry(recorder: Recorder, database: StateDb, session_id: str) -> tuple[Chain, Identity | None]:
    """The session and its ancestors, youngest first, up to the first one that already has an identity."""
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
        if known := recorder.find(verdict.parent_id) or recover(
            database.home, verdict.parent_id, recorder.source
        ):
            return chain, known
        row = parent or database.row(verdict.parent_id)
    return chain, None
