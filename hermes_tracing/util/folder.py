"""The layout of a home's ``tracing`` folder."""

import hashlib
from pathlib import Path


class Folder:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.path = home / "tracing"
        self.store = self.path / "store.db"
        self.store_lock = self.path / "store.lock"
        self.sender_lock = self.path / "sender.lock"
        self.journals = self.path / "journals"
        self.identities = self.path / "identities"
        self.creators = self.path / "creators"
        self.written = self.path / "written"
        self.last_expiry = self.path / "last_expiry"
        self.index = self.path / "index"
        self.faults = self.path / "faults.log"
        self.folded_marks = self.path / "written.archive"
        self.claim = self.path / "claim"
        self.upgrading = self.path / "upgrading"
        self.last_counted = self.path / "last_counted"
        self.forgotten = self.path / "forgotten"
        self.edits = home / "sessions" / "edits"
        """Diffs are content, so they are kept beside the trajectory files."""

    def edits_of(self, session_id: str) -> Path:
        # Ids come from API clients, so they never become part of a path.
        return self.edits / hashlib.sha256(session_id.encode(errors="backslashreplace")).hexdigest()[:32]
