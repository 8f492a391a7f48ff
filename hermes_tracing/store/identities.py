"""Each session's identity as one small file, which any process can read without waiting for SQLite."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from hermes_tracing.model.lineage import Identity, NewerFormatError
from hermes_tracing.model.values import clean_text
from hermes_tracing.util.files import create_once, write_atomically
from hermes_tracing.util.folder import Folder


class Identities:
    def __init__(self, folder: Folder) -> None:
        self._root = folder.identities

    def find(self, session_id: str, segment: int = 1) -> Identity | None:
        return _read(self._path(clean_text(session_id), segment))

    def publish(self, identity: Identity) -> Identity:
        """Make this the session's identity, or return the one that got there first."""
        path = self._path(identity.session_id, identity.segment)
        data = json.dumps(identity.to_record()).encode()
        if create_once(path, data):
            return identity
        winner = _read(path)
        if winner is None:  # emptied by a power cut
            write_atomically(path, [data])
        return winner or identity

    def restore(self, identities: Iterable[Identity]) -> None:
        """Publish those that a full or read-only disk refused when their sessions began."""
        for identity in identities:
            with suppress(OSError, NewerFormatError):
                if not self._path(identity.session_id, identity.segment).exists():
                    self.publish(identity)

    def __iter__(self) -> Iterator[Identity]:
        """Every session's first segment."""
        for path in self._root.glob("*/*.1.json"):
            try:
                if identity := _read(path):
                    yield identity
            except (NewerFormatError, OSError):
                continue

    def _path(self, session_id: str, segment: int) -> Path:
        # Ids come from API clients, so they never become part of a path.
        digest = hashlib.sha256(session_id.encode()).hexdigest()
        return self._root / f"{digest[:2]}/{digest[2:32]}.{segment}.json"


def _read(path: Path) -> Identity | None:
    try:
        return Identity.from_record(json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None
