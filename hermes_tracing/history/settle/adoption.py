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
from hermes_tracing.hermes.ids import ID_RESOLUTION, cron_job_of, time_in_id
from hermes_tracing.hermes.state_db import StateDb, StateDbError
from hermes_tracing.history.rules.row_rules import judge_row
from hermes_tracing.history.rules.verdicts import BRANCH, in_a_cycle
from hermes_tracing.history.settle.chain import PastSession, Settler
from hermes_tracing.history.settle.pending import PendingIdentity, with_reserved_ids
from hermes_tracing.history.settle.recovery import recover
from hermes_tracing.model.lineage import Identity, Lineage, NewerFormatError, Provenance, SessionType
from hermes_tracing.model.values import clean_text
from hermes_tracing.recording.recorder import Recorder
from hermes_tracing.store.identities import Identities
from hermes_tracing.util import clock
from hermes_tracing.util.guard import guard, warn_once

_BUSY_SECONDS = 0.05
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.1, 30

Chain = list[PastSession]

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
        row, verdict = database.row(session_id), chain[0].lineage if chain else None
        has_past = bool(row and row.has_called_model)
        if row and reserved:  # By now the row may also count calls that we traced.
            has_past = database.has_reply_before(row, reserved.start_ns / clock.SECOND)
    if not (row and verdict and (has_past or verdict.parent_id)):
        if not reserved:
            return None
        root = Lineage(SessionType.USER, None, "", provenance=Provenance.TRACED)
        new = PastSession(session_id, root, reserved.start_ns, row.source if row else None, None)
        return _publish(recorder, home, [new], None, reserved).identity
    # A session of unknown type is being run as a conversation now, so that is what it becomes.
    verdict = verdict._replace(type=verdict.type or SessionType.USER)
    if verdict.trigger == BRANCH and not has_past:  # It begins now.
        verdict = verdict._replace(provenance=Provenance.TRACED)
    chain[0] = chain[0]._replace(lineage=verdict)
    return _publish(recorder, home, chain, above, reserved).identity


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
    recorder: Recorder, home: Path, chain: Chain, above: Identity | None, reserved: Identity | None
) -> Parent:
    """``reserved`` has the ids that the chain's youngest session must get."""
    youngest = chain[0].id

    def publish(identity: Identity) -> Identity:
        if reserved and not identity.parent_span_id:  # The family joins the trace that the turns are in.
            identity = replace(identity, trace_id=reserved.trace_id)
        is_youngest = identity.session_id == clean_text(youngest)
        its_own = reserved if reserved and is_youngest else _reserved(recorder, identity.session_id)
        return recorder.publish(with_reserved_ids(identity, its_own) if its_own else identity)

    settler = Settler(home, recorder.source, recorder.find, publish)
    if above:
        settler.add(chain[-1].lineage.parent_id or "", above, above.root_id)
    settler.settle(reversed(chain))
    return Parent(settler.identities[youngest], settler.roots[youngest])


def _ancestry(recorder: Recorder, database: StateDb, session_id: str) -> tuple[Chain, Identity | None]:
    """The session and its ancestors, youngest first, up to the first one that already has an identity."""
    chain: Chain = []
    positions: dict[str, int] = {}
    row = database.row(session_id)
    while row:
        positions[row.id] = len(chain)
        parent = database.row(row.parent_id) if row.parent_id else None
        verdict = judge_row(row, parent, database)
        start_ns = None if row.started_at is None else int(row.started_at * clock.SECOND)
        job = database.cron_job_of(verdict.parent_id or row.id) if not parent else None
        chain.append(PastSession(row.id, verdict, start_ns, row.source, job))
        if verdict.parent_id is None:
            break
        if verdict.parent_id in positions:
            *below, entry = chain[: positions[verdict.parent_id] + 1]
            return [*below, entry._replace(lineage=in_a_cycle(entry.lineage.parent_id))], None
        if known := recorder.find(verdict.parent_id) or recover(
            database.home, verdict.parent_id, recorder.source
        ):
            return chain, known
        row = parent or database.row(verdict.parent_id)
    return chain, None
