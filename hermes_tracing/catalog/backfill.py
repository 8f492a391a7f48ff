"""Make verdicts permanent: as identities, as keys in old files, and as spans."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from hermes_tracing.catalog.actions import recorded_steps
from hermes_tracing.catalog.catalog import Catalog
from hermes_tracing.catalog.sessions import Session
from hermes_tracing.hermes.session_files import OldFile
from hermes_tracing.history.old_identities import Past, new_identity
from hermes_tracing.history.old_spans import spans_of
from hermes_tracing.model.lineage import Identity
from hermes_tracing.model.spans import Source, Span
from hermes_tracing.store import queries, span_rows, summaries
from hermes_tracing.store.database import open_store, transaction
from hermes_tracing.store.identities import Identities
from hermes_tracing.trajectories.stamps import ChangedMeanwhileError, write_stamp
from hermes_tracing.util.files import remove_abandoned_temporaries

# Each file is synced to disk before it replaces the original, and those waits can overlap.
_WRITERS = 8
_SPANS_PER_TRANSACTION = 2000
_IDS = re.compile(r"[0-9a-f]{32} [0-9a-f]{16}")


@dataclass
class Stamped:
    count: int = 0
    changed_meanwhile: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)


class Backfill:
    def __init__(self, catalog: Catalog, source: Source) -> None:
        self._catalog = catalog
        self._source = source
        self._identities = Identities(catalog.folder)
        self._published: dict[str, Identity | None] = {}

    def write(self) -> Stamped:
        catalog, result = self._catalog, Stamped()
        remove_abandoned_temporaries(catalog.home / "sessions")
        work = list(files_to_stamp(catalog))
        pool = ThreadPoolExecutor(_WRITERS)
        try:
            # An identity is published before its file is stamped, so a repeat or a resume finds the same ids.
            jobs = [
                (file, pool.submit(write_stamp, file, identity, session.verdict.evidence))
                for session, file in catalog.records.progress(work, "Publishing identities")
                if (identity := self._identity(session))
            ]
            for file, job in catalog.records.progress(jobs, "Stamping files"):
                try:
                    catalog.records.remember(job.result())
                    result.count += 1
                except (ChangedMeanwhileError, FileNotFoundError):
                    result.changed_meanwhile.append(file.name)
                except OSError as error:
                    result.failures[file.name] = error.strerror or str(error)
        finally:
            pool.shutdown(cancel_futures=True)
        if work:
            with open_store(catalog.folder) as store, transaction(store):
                summaries.add_sessions(store, filter(None, self._published.values()))
        return result

    def reconstruct(self) -> tuple[int, int]:
        """Store old sessions' spans for sending. Says how many sessions and spans are new."""
        catalog = self._catalog
        done = queries.reconstructed_sessions(catalog.store)
        work = [
            session
            for session in catalog.sessions.values()
            if session.is_reconstructed and not session.has_traced_turns and session.id not in done
        ]
        sessions = spans = waiting = 0
        batch: list[tuple[Identity, list[Span]]] = []
        for session in catalog.records.progress(work, "Reconstructing spans"):
            if identity := self._identity(session):
                made = spans_of(identity, recorded_steps(catalog, session))
                batch.append((identity, made))
                sessions, waiting = sessions + 1, waiting + len(made)
            if waiting >= _SPANS_PER_TRANSACTION:
                spans, batch, waiting = spans + self._store(batch), [], 0
        return sessions, spans + (self._store(batch) if batch else 0)

    def _store(self, batch: list[tuple[Identity, list[Span]]]) -> int:
        with open_store(self._catalog.folder) as store, transaction(store):
            summaries.add_sessions(store, (identity for identity, _ in batch))
            new = [
                spans for identity, spans in batch if queries.mark_reconstructed(store, identity.session_id)
            ]
            return span_rows.add_spans(store, (span for spans in new for span in spans), keep_until_sent=True)

    def _identity(self, session: Session) -> Identity | None:
        """Publishes its ancestors first. An unknown session gets none."""
        line: list[Session] = []
        above: Session | None = session
        while above and above.id not in self._published:
            line.append(above)
            above = above.parent
        for each in reversed(line):
            self._published[each.id] = self._publish(each)
        return self._published[session.id]

    def _publish(self, session: Session) -> Identity | None:
        if session.published and (known := self._identities.find(session.id)):
            return known
        if session.verdict.type is None or session.start_ns is None:
            return None
        past = Past(
            session.id,
            session.verdict.type,
            session.verdict.parent_id,
            session.root_id,
            session.start_ns,
            session.platform,
            session.trigger,
            session.review_kind,
            session.is_reconstructed,
        )
        parent = self._published.get(session.parent.id) if session.parent else None
        identity = new_identity(past, parent, self._catalog.home, self._source, self._identities.find)
        return self._identities.publish(_with_stamped_ids(identity, session))


def files_to_stamp(catalog: Catalog) -> Iterator[tuple[Session, OldFile]]:
    for session in catalog.sessions.values():
        finding = session.finding
        is_settled = session.is_reconstructed and session.verdict.type and session.start_ns
        if not (finding and is_settled) or finding.is_overwriter:
            continue
        # A file that a review overwrote has two authors, and either one's keys would mislead.
        for file in finding.files[bool(finding.overwritten_by) :]:
            if not file.has_lineage_keys:
                yield session, file


def _with_stamped_ids(identity: Identity, session: Session) -> Identity:
    """Files outlive our folder, when they are moved to another home. Their ids stay true."""
    trace_id, span_id = session.span
    if not (trace_id and span_id and _IDS.fullmatch(f"{trace_id} {span_id}")):
        return identity
    parent_span_id = identity.parent_span_id if identity.trace_id == trace_id else None
    return replace(identity, trace_id=trace_id, span_id=span_id, parent_span_id=parent_span_id)
