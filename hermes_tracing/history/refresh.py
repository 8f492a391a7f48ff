"""Open a home with its store up to date: journals collected, and Hermes's records classified."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from hermes_tracing.config.reading import read_home_config
from hermes_tracing.config.settings import Settings
from hermes_tracing.hermes.jobs import Job, read_jobs
from hermes_tracing.hermes.session_files import OldFile
from hermes_tracing.hermes.state_db import StateDb, StateDbError
from hermes_tracing.history.classifier import Classifier
from hermes_tracing.history.index.file_index import FileIndex
from hermes_tracing.history.index.judging import judge_queued
from hermes_tracing.history.index.placing import place_queued
from hermes_tracing.history.index.scan import Scan
from hermes_tracing.recording.collect import collect_for_command
from hermes_tracing.store.database import (
    StoreError,
    StoreWasCorruptError,
    open_store,
    private_copy,
    read_store,
)
from hermes_tracing.store.folding import fold_if_due
from hermes_tracing.store.schema import Store
from hermes_tracing.util.files import require_own
from hermes_tracing.util.folder import Folder
from hermes_tracing.util.progress import Progress, in_batches, silently


class History:
    """Every session of one home. ``store`` may be a private copy, so spans are read through ``spans``."""

    def __init__(
        self,
        home: Path,
        connections: ExitStack,
        store: Store,
        database: StateDb,
        progress: Progress,
        external: OldFile | None = None,
    ) -> None:
        self.home = home
        self.folder = Folder(home)
        self._connections = connections
        self.store = store
        self.database = database
        self.progress = progress
        self.files = FileIndex(store, home, external)
        self.classifier = Classifier(store, database, self.files)
        self.person_names: dict[str, str | None] = {}
        self.notes: list[str] = []
        """Why the answers may be incomplete."""
        self.incomplete: str | None = None
        """Why nothing may be made final: the store could not be written, or state.db could not be read."""

    @cached_property
    def spans(self) -> Store:
        return self._connections.enter_context(read_store(self.folder))

    @cached_property
    def settings(self) -> Settings:
        return read_home_config(self.home).settings

    @cached_property
    def jobs(self) -> dict[str, Job]:
        return read_jobs(self.home)

    def titles(self, session_ids: Sequence[str]) -> dict[str, str]:
        """Titles are content, so they are read from Hermes each time and never stored."""
        titles: dict[str, str] = {}
        with suppress(StateDbError):
            for batch in in_batches(session_ids, "Reading titles", silently):
                titles |= self.database.titles(batch)
        return titles

    def update(self, *, thorough: bool = False) -> None:
        scan = Scan(self.home, self.store, self.database, self.files, self.progress)
        scan.run(thorough=thorough)
        self.notes += scan.notes
        judge_queued(self.store, self.classifier, self.database, self.progress)
        place_queued(self.store, self.progress)


@contextmanager
def open_history(
    home: Path, progress: Progress = silently, *, thorough: bool = False, external: OldFile | None = None
) -> Iterator[History]:
    """``external`` is a file from elsewhere, judged as if it had replaced its namesake in the home."""
    folder, notes = Folder(home), []
    try:
        collect_for_command(folder, progress)
    except (StoreError, OSError) as error:
        notes.append(f"the newest spans are left out: {error}")

    def updated(stack: ExitStack, *, private: bool) -> History:
        with ExitStack() as attempt:
            store = attempt.enter_context((private_copy if private else open_store)(folder, progress))
            history = History(home, stack, store, database, progress, external)
            history.update(thorough=thorough)
            if not private:
                fold_if_due(folder, store, progress)
            stack.push(attempt.pop_all())
        return history

    with StateDb(home) as database, ExitStack() as stack:
        history, incomplete = None, None
        # A home without sessions is left as it is, and so is the store when a file from elsewhere joins in.
        private = external is not None or _is_empty(home)
        while history is None:
            try:
                if not private:
                    require_own(folder.path)
                history = updated(stack, private=private)
            except StoreWasCorruptError as error:
                notes.append(str(error))
            except StateDbError as error:
                # The verdicts in the real store stay as they are until state.db can be read again.
                notes.append(f"{error}. Going by the files alone.")
                database.ignore()
                private, incomplete = True, str(error)
            except (StoreError, OSError) as error:
                if private:
                    require_own(folder.path)  # only its owner may replace a corrupt store
                    raise
                private, incomplete = True, str(error)
        history.notes[:0], history.incomplete = notes, incomplete
        yield history


def _is_empty(home: Path) -> bool:
    if (home / "state.db").exists() or Folder(home).path.exists():
        return False
    try:
        with os.scandir(home / "sessions") as entries:
            return next(entries, None) is None
    except OSError:
        return True
