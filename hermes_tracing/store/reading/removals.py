"""Which sessions' content may no longer be shown or sent, because the user deleted or forgot them."""

import json
import sys
from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple

from hermes_tracing.hermes.home import path_of
from hermes_tracing.hermes.state_db import StateDb, StateDbError
from hermes_tracing.store.schema import Store
from hermes_tracing.util.folder import Folder


class Removal(StrEnum):
    DELETED = "deleted"
    FORGOTTEN = "forgotten"

    @property
    def explanation(self) -> str:
        if self is Removal.DELETED:
            return "Hermes no longer has this conversation, so its content is not shown."
        return "This session's content was removed with `forget`."


class Forgotten(NamedTuple):
    """What `forget` was asked to remove. It is kept in a file, so that it outlives the store."""

    sessions: frozenset[str] = frozenset()
    starters: frozenset[str] = frozenset()
    """Shared chats whose row in state.db names a forgotten person."""

    @classmethod
    def read(cls, folder: Folder) -> "Forgotten":
        try:
            lines = folder.forgotten.read_bytes().splitlines()
        except (FileNotFoundError, NotADirectoryError):
            return cls()
        sessions, starters = set(), set()
        for line in lines:
            with suppress(ValueError, TypeError):  # a line that a kill cut short
                some_sessions, some_starters = json.loads(line)
                sessions.update(some_sessions)
                starters.update(some_starters)
        return cls(frozenset(sessions), frozenset(starters))

    def hides_starter_of(self, session_id: str) -> bool:
        return session_id in self.sessions or session_id in self.starters


def beside_hermes(folder: Folder, wait: float) -> StateDb:
    """state.db, for code that runs both in commands and in a Hermes that has the database open."""
    return StateDb(folder.home, wait=wait, inside_hermes="hermes_state" in sys.modules)


class Removals:
    def __init__(self, folder: Folder, store: Store, database: StateDb) -> None:
        self.forgotten = Forgotten.read(folder)
        self._folder = folder
        self._store = store
        self._database = database
        self._known: dict[str, Removal | None] = {}

    def of(self, session_id: str) -> Removal | None:
        """A session that never had a row in state.db, such as a review, shares the fate of its parent."""
        chain: set[str] = set()
        current: str | None = session_id
        found = None
        while current is not None and current not in chain:
            if current in self._known:
                found = self._known[current]
                break
            chain.add(current)
            if current in self.forgotten.sessions:
                found = Removal.FORGOTTEN
                break
            parent_id, is_review = self._store.execute(
                "SELECT max(claimed_parent_id), max(type = 'review_agent') FROM sessions WHERE id = ?",
                (current,),
            ).fetchone()
            if self._had_row(current, is_review):
                found = Removal.DELETED if self._has_lost_row(current) else None
                break
            current = parent_id
        self._known |= dict.fromkeys(chain, found)
        return found

    def _had_row(self, session_id: str, is_review: bool) -> bool:
        if self._store.execute("SELECT 1 FROM seen_rows WHERE session_id = ?", (session_id,)).fetchall():
            return True
        # The mark of a new trajectory file is empty until its row has been seen. A review's is its parent's.
        try:
            mark = self._folder.written / path_of(self._folder.home, session_id).name
            return not is_review and mark.stat().st_size > 0
        except OSError:
            return False

    def _has_lost_row(self, session_id: str) -> bool:
        """If state.db is there but damaged, nothing shows that the conversation may still be shown."""
        try:
            return (self._folder.home / "state.db").exists() and not self._database.row(session_id)
        except StateDbError as error:
            if error.is_locked:
                raise
            return True
