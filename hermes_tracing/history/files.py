"""Look up the facts about a home's trajectory files. The store keeps them, so that no file is parsed."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from hermes_tracing.hermes.session_files import OldFile
from hermes_tracing.history.rules.keys import FILE_TURN, ROW_TURN, began, replayed_by
from hermes_tracing.store.reading import files
from hermes_tracing.store.reading.files import FileState
from hermes_tracing.store.schema import Store


class Files:
    def __init__(self, store: Store, home: Path, external: OldFile | None = None) -> None:
        """``external`` is a file from elsewhere, which replaces the home's file of the same name."""
        self.folder = os.path.join(home, "sessions")
        self.external = external
        self._store = store

    def path(self, name: str) -> str:
        is_external = self.external and self.external.name == name
        return self.external.path if self.external and is_external else os.path.join(self.folder, name)

    def get(self, name: str) -> OldFile | None:
        row = files.read(self._store, os.fsencode(name))
        if row is None or row.state == FileState.UNUSABLE:
            return None
        return OldFile.unpacked(self.path(name), name, row.version, json.loads(row.facts))

    def problem(self, name: str) -> str | None:
        """Why the file cannot be used, if there is such a file."""
        row = files.read(self._store, os.fsencode(name))
        return row.facts if row and row.state == FileState.UNUSABLE else None

    def problems(self) -> dict[str, str]:
        names = sorted(map(os.fsdecode, files.files_in_state(self._store, FileState.UNUSABLE)))
        return {name: self.problem(name) or "" for name in names}

    def with_key(
        self, key: str, active_at: str | None = None, *, without_row: bool = False
    ) -> Iterator[OldFile]:
        for name in files.with_key(self._store, key, active_at, without_row):
            if file := self.get(os.fsdecode(name)):
                yield file

    def replayed_in(self, review: OldFile) -> list[str]:
        """The older sessions that begin with all that the review replayed. It stops once it has found two."""
        found: list[str] = []
        for kind in (FILE_TURN, ROW_TURN):
            key = f"{kind}{replayed_by(review)}"
            for session_id in files.sessions_born_by(self._store, key, began(review.held_id)):
                if session_id not in (review.held_id, *found):
                    found.append(session_id)
                if len(found) == 2:
                    return found
        return found
