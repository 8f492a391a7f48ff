"""Read the ledger in which Hermes 0.22 keeps a skill's files from before and after each edit."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from hermes_tracing.util.clock import SECOND


class LedgerEntry(NamedTuple):
    at_ns: int
    action: str
    session_id: str | None
    before: dict[str, str]
    """The SHA-256 of each file, by its path."""
    after: dict[str, str]


def entries_for(home: Path, skill: str) -> Iterator[LedgerEntry]:
    """Oldest first."""
    try:
        lines = (home / "skills" / ".curator_ledger.jsonl").read_bytes().split(b"\n")
    except OSError:
        return
    name = json.dumps(skill, ensure_ascii=False).encode(errors="replace")
    for line in (line for line in lines if name in line):
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            row = json.loads(line)
            if row["skill"] == skill:
                at_ns = int(datetime.fromisoformat(row["ts"]).timestamp() * SECOND)
                before, after = (
                    {str(f["path"]): str(f["sha256"]) for f in row[k]} for k in ("before", "after")
                )
                yield LedgerEntry(at_ns, row["action"], row["evidence"].get("session_id"), before, after)


def read_blob(home: Path, sha256: str) -> bytes:
    """Raises OSError if Hermes no longer has it."""
    if not re.fullmatch(r"[0-9a-f]{64}", sha256):
        raise FileNotFoundError(sha256)
    return (home / ".curator_backups" / "blobs" / sha256).read_bytes()
