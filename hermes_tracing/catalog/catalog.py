"""Load a home's sessions from the store, the identities, state.db and the trajectory files."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from hermes_tracing.catalog.sessions import Session, link, verdict_of
from hermes_tracing.hermes.session_files import OldFile
from hermes_tracing.hermes.state_db import StateDb, StateDbError
from hermes_tracing.history.classifier import Finding, classify
from hermes_tracing.history.index import Index
from hermes_tracing.history.records import Progress, Records, silently
from hermes_tracing.model import names
from hermes_tracing.recording.collect import collect_for_command
from hermes_tracing.store import queries
from hermes_tracing.store.database import Store, StoreError, StoreWasCorruptError, open_store, read_store
from hermes_tracing.store.identities import Identities
from hermes_tracing.store.queries import Charge, Published
from hermes_tracing.util.files import require_own
from hermes_tracing.util.folder import Folder


class Catalog:
    def __init__(self, home: Path, store: Store, records: Records) -> None:
        self.home = home
        self.folder = Folder(home)
        self.store = store
        self.records = records
        self.tool_index = Index(self.folder, "tools")
        self.sessions: dict[str, Session] = {}
        """By id, oldest first."""
        self.notes: list[str] = []
        """What keeps the picture from being complete."""
        self.database_error: str | None = None

    @cached_property
    def families(self) -> dict[str, list[Session]]:
        """By root id, the sessions that have no parent here: the root, or what is left below a lost one."""
        families = defaultdict(list)
        for session in self.sessions.values():
            if session.parent is None:
                families[session.root_id].append(session)
        return dict(families)

    def family_of(self, session: Session) -> list[Session]:
        top = [session, *session.ancestors()][-1]
        return self.families[top.root_id]

    def owner_of(self, file: OldFile) -> Session:
        """The session whose transcript this is. If a review overwrote it, the one that it is named for."""
        owners = [
            session
            for session in self.sessions.values()
            if session.finding and any(each.path == file.path for each in session.finding.files)
        ]
        return min(owners, key=lambda session: bool(session.finding and session.finding.is_overwriter))

    def load(self, visitor: OldFile | None = None) -> None:
        """A ``visitor`` is a file from elsewhere, judged as if it had replaced its namesake in the home."""
        published = self._published()
        live = {key for key, each in published.items() if names.RECONSTRUCTED not in each.details}
        findings = self._findings(live, visitor)
        running = queries.running_sessions(self.store)
        charges: dict[str, list[Charge]] = defaultdict(list)
        for session_id, charge in queries.charges(self.store):
            charges[session_id].append(charge)

        sessions = []
        for session_id in published.keys() | findings.keys():
            known, finding = published.get(session_id), findings.get(session_id)
            start_ns = known.start_ns if known else finding.start_ns if finding else None
            verdict, traced = verdict_of(known, finding), charges.get(session_id, [])
            sessions.append(
                Session(session_id, verdict, start_ns, known, finding, traced, session_id in running)
            )
        sessions.sort(key=lambda session: (session.start_ns or 0, session.id))
        self.sessions = {session.id: session for session in sessions}
        link(self.sessions)

    def _findings(self, live: set[str], visitor: OldFile | None) -> dict[str, Finding]:
        records = self.records
        files = list((records.files | ({visitor.name: visitor} if visitor else {})).values())
        try:
            records.rows = records.database.rows()
            return classify(records, files, live)
        except StateDbError as error:
            self.database_error = str(error)
            self.notes.append(f"{error}. Going by the files alone.")
            records.database.ignore()
            records.rows = {}
            return classify(records, files, live)

    def _published(self) -> dict[str, Published]:
        published = {each.session_id: each for each in queries.published_sessions(self.store)}
        # With spans switched off, sessions get an identity but never reach the store.
        if _count_identities(self.folder) > len(published):
            for identity in Identities(self.folder):
                if identity.session_id not in published:
                    published[identity.session_id] = queries.published_from(identity.to_record())
        return published


@contextmanager
def open_catalog(home: Path, progress: Progress = silently) -> Iterator[Catalog]:
    """Brings the store up to date and reads the files. The caller then calls ``load``."""
    folder, notes = Folder(home), []
    try:
        collect_for_command(folder)
    except (StoreError, OSError) as error:
        notes.append(f"the newest spans are left out: {error}")
    with ExitStack() as stack:
        records = Records(home, stack.enter_context(StateDb(home)), progress)
        try:
            store = stack.enter_context(read_store(folder))
        except StoreError:
            require_own(folder.path)
            try:
                with open_store(folder):  # which sets a corrupt one aside
                    pass
            except StoreWasCorruptError as error:
                notes.append(str(error))
            store = stack.enter_context(read_store(folder))
        catalog = Catalog(home, store, records)
        catalog.notes += notes
        # Also after Ctrl-C or a closed pipe, so that the reading done so far is not lost.
        stack.callback(records.save)
        stack.callback(lambda: catalog.tool_index.save(catalog.sessions))
        records.read_files()
        yield catalog


def _count_identities(folder: Folder) -> int:
    count = 0
    with suppress(OSError), os.scandir(folder.identities) as shards:
        for shard in shards:
            with suppress(OSError):
                count += sum(name.endswith(".1.json") for name in os.listdir(shard))
    return count
