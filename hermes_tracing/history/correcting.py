"""Replace a wrong lineage wherever ``backfill`` put it: in files, in the identity and in the store."""

from collections.abc import Sequence

from hermes_tracing.history.backfill import Backfill
from hermes_tracing.history.corrections import Correction
from hermes_tracing.history.home_history import History
from hermes_tracing.history.old_identities import IdentityMaker
from hermes_tracing.model.lineage import Identity, Provenance
from hermes_tracing.model.spans import Source
from hermes_tracing.store import session_rows
from hermes_tracing.store.database import transaction
from hermes_tracing.store.identities import Identities
from hermes_tracing.trajectories.stamps import ChangedMeanwhileError, write_stamp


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
