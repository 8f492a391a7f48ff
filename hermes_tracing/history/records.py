"""Hermes's two records of a home, read through the index."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from hermes_tracing.hermes.session_files import (
    BadFileError,
    Body,
    OldFile,
    is_session_file,
    read_file,
    version_of,
)
from hermes_tracing.hermes.state_db import Row, StateDb
from hermes_tracing.hermes.transcripts import Opening
from hermes_tracing.history.index import Index
from hermes_tracing.util.folder import Folder

T = TypeVar("T")


class Progress(Protocol):
    def __call__(self, items: Sequence[T], description: str) -> Iterable[T]: ...


def silently(items: Sequence[T], description: str) -> Iterable[T]:
    return items


class Records:
    def __init__(self, home: Path, database: StateDb, progress: Progress) -> None:
        self.database = database
        self.progress = progress
        self.files: dict[str, OldFile] = {}
        self.bad_files: dict[str, str] = {}
        """By name, what is wrong with each."""
        self.rows: dict[str, Row] = {}
        self._sessions = home / "sessions"
        self._file_index = Index(Folder(home), "files")
        self._row_index = Index(Folder(home), "rows")

    def read_files(self) -> None:
        unread = []
        for entry in self._listing():
            try:
                version = version_of(entry.stat())
                self.files[entry.name] = OldFile.unpacked(
                    entry.path, entry.name, version, self._file_index.get(entry.name, version)
                )
            except (OSError, TypeError, ValueError):  # not in the index
                unread.append(entry)
        for entry in self.progress(unread, "Reading session files"):
            try:
                self.remember(read_file(entry.path))
            except BadFileError as error:
                if os.path.lexists(entry.path):
                    self.bad_files[entry.name] = str(error)

    def remember(self, file: OldFile) -> None:
        self.files[file.name] = file
        self._file_index.put(file.name, file.version, file.packed())

    def body(self, file: OldFile) -> Body | None:
        if file.body is None:
            try:
                file = read_file(file.path, whole=True)
            except BadFileError:
                return None
            if file.name in self.files and self.files[file.name].path == file.path:
                self.remember(file)
        return file.body

    def opening(self, row: Row) -> Opening:
        return Opening._make(self._about(row, "opening", lambda: list(self.database.opening(row))))

    def goals(self, row: Row) -> list[str]:
        return self._about(row, "goals", lambda: self.database.goals(row))

    def was_filled_with_a_copy(self, row: Row) -> bool:
        return self._about(row, "copy", lambda: self.database.was_filled_with_a_copy(row))

    def has_prompt(self, row: Row, prompt: str) -> bool | None:
        """``None`` where the row has no messages to go by."""

        def look() -> list[bool | None]:
            prompts = self.database.prompts(row)
            return [prompt in prompts if prompts else None]

        return self._about(row, prompt, look)[0]

    def save(self) -> None:
        self._file_index.save(self.files)
        self._row_index.save(self.rows)

    def _about(self, row: Row, question: str, answer: Callable[[], T]) -> T:
        version = f"{row.started_at} {row.message_count} {row.calls}"
        answers: dict[str, T] = self._row_index.get(row.id, version) or {}
        if question not in answers:
            answers[question] = answer()
            self._row_index.put(row.id, version, answers)
        return answers[question]

    def _listing(self) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self._sessions) as entries:
                return [entry for entry in entries if is_session_file(entry.name)]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            self.bad_files[self._sessions.name] = f"it cannot be listed ({error.strerror})"
            return []
