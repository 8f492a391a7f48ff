"""Remember what was slow to work out. It holds ids, labels and digests, and may be deleted at any time."""

import json
import os
from collections.abc import Container
from contextlib import suppress
from typing import Any

from hermes_tracing.util.files import require_own, staged
from hermes_tracing.util.folder import Folder
from hermes_tracing.version import __version__

# Any release may read files differently, so none trusts another's index.
_FORMAT = f"1 {__version__}"


class Index:
    """Values by key. Each is good only while its source has the version that it was stored with."""

    def __init__(self, folder: Folder, name: str) -> None:
        self._folder = folder
        self._path = folder.index / f"{name}.json"
        self._loaded: dict[str, list[Any]] | None = None
        self._changed = False

    def get(self, key: str, version: str) -> Any:
        entry = self._entries.get(key)
        return entry[1] if entry and entry[0] == version else None

    def put(self, key: str, version: str, value: object) -> None:
        self._entries[key] = [version, value]
        self._changed = True

    def save(self, keys: Container[str]) -> None:
        """Keep the entries for ``keys``. Where that is not possible, the next command is merely slower."""
        if self._loaded is None:
            return
        kept = {key: entry for key, entry in self._loaded.items() if key in keys}
        with suppress(OSError):
            if self._changed or len(kept) < len(self._loaded):
                require_own(self._folder.path)
                data = json.dumps({"format": _FORMAT, "entries": kept}, separators=(",", ":")).encode()
                with staged(self._path, [data], sync=False) as temporary:
                    os.replace(temporary, self._path)
        self._loaded, self._changed = kept, False

    @property
    def _entries(self) -> dict[str, list[Any]]:
        if self._loaded is None:
            self._loaded = {}
            with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
                content = json.loads(self._path.read_bytes())
                if content["format"] == _FORMAT:
                    self._loaded = dict(content["entries"])
        return self._loaded
