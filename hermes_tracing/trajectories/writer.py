"""Write an agent's trajectory file, in the shape that Hermes gives it."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from hermes_tracing.hermes.home import path_of
from hermes_tracing.hermes.state_db import StateDb
from hermes_tracing.masking.messages import masked, plain
from hermes_tracing.model.lineage import Identity, SessionType
from hermes_tracing.recording.per_home import home_of
from hermes_tracing.recording.recorder import Recorder
from hermes_tracing.trajectories import marks
from hermes_tracing.trajectories.marks import OUR_LAYOUT, Sighting
from hermes_tracing.util.files import remove_abandoned_temporaries, write_atomically
from hermes_tracing.util.guard import recovered, warn_once
from hermes_tracing.util.recent import Recent

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, allow_nan=False).encode
_last_written: Recent[Path, bool] = Recent(4096)
_sweep_once = cache(remove_abandoned_temporaries)
_BUSY_SECONDS = 0.05
_LONG_BLANK_RUN = "\n" * 32


def write(agent: Any, recorder: Recorder, session: Identity, messages: list[Any]) -> None:
    folder = recorder.folder
    path = path_of(home_of(recorder), session.session_id)
    try:
        _sweep_once(path.parent)
        if not path.exists():
            # If marking fails, write the file anyway. The only cost is that it will never be pruned.
            with suppress(OSError):
                marks.mark_as_created(folder, path)
        elif not _last_written.get(path) and not _may_replace(path, len(messages)):
            return
        write_atomically(path, _chunks(agent, session, messages))
    except OSError as error:
        warn_once(str(path.parent), f"cannot write trajectory files to {path.parent}: {error.strerror}.")
    else:
        recovered(str(path.parent))
        _last_written.put(path, True)
        with suppress(OSError):
            if marks.awaits_sighting(folder, path) and (seen := _sight(recorder, session)):
                marks.note_sighting(folder, path, seen)


def _sight(recorder: Recorder, session: Identity) -> Sighting | None:
    """Identify the state.db row whose deletion lets us prune this file. A review uses its parent's row."""
    session_id: str | None = session.session_id
    above: Identity | None = session
    while above and above.origin is SessionType.REVIEW_AGENT:
        session_id = above.parent_id
        above = recorder.find(session_id) if session_id else None
    home = home_of(recorder)
    with StateDb(home, wait=_BUSY_SECONDS, inside_hermes=True) as database:
        row = database.row(session_id) if session_id else None
        message_id = database.first_message_id(row) if row else None
    if not (row and message_id):
        return None
    return Sighting(row.id, (home / "state.db").stat().st_ino, message_id, row.started_at or 0.0, time.time())


def _may_replace(path: Path, message_count: int) -> bool:
    """Whether we may overwrite another process's file."""
    data = path.read_bytes()
    try:
        earlier = json.loads(data)
        count = len(earlier["messages"])
    except (ValueError, TypeError, LookupError, RecursionError):
        return True
    if OUR_LAYOUT in data:
        return True
    # Follow Hermes's rule for its own files: never replace a transcript with a shorter one.
    return count <= message_count


def _chunks(agent: Any, session: Identity, messages: list[Any]) -> Iterator[bytes]:
    is_scaffolding = getattr(sys.modules.get("run_agent"), "_is_ephemeral_scaffolding", lambda _: False)
    kept = [message for message in list(messages) if not is_scaffolding(message)]
    head = {
        "session_id": plain(agent.session_id),
        **session.file_keys(),
        "model": plain(agent.model),
        "base_url": masked(agent.base_url),
        "platform": plain(agent.platform),
        "session_start": agent.session_start.isoformat(),
        "last_updated": datetime.now().isoformat(),
        "system_prompt": masked(getattr(agent, "_cached_system_prompt", None) or ""),
        "tools": plain(agent.tools or []),
        "message_count": len(kept),
    }
    yield _bytes("{\n" + "".join(f'  "{key}": {_encode(value)},\n' for key, value in head.items()))
    yield b'  "messages": ['
    for index, message in enumerate(kept):
        yield _bytes(f"{',' if index else ''}\n    {_encode(masked(_tidied(agent, message)))}")
    yield b"\n  ]\n}\n"


def _tidied(agent: Any, message: Any) -> Any:
    """Trim a reply as Hermes does in its own files."""
    if isinstance(message, dict) and message.get("role") == "assistant":
        text = message.get("content")
        if text and isinstance(text, str) and hasattr(agent, "_clean_session_content"):
            # Hermes's method only matters around reasoning tags, and is quadratic in a run of blank lines.
            is_simple = "<" not in text or _LONG_BLANK_RUN in text
            return message | {"content": text.strip() if is_simple else agent._clean_session_content(text)}
    return message


def _bytes(text: str) -> bytes:
    # A lone surrogate becomes \udXXX, which is also how JSON spells it.
    return text.encode("utf-8", "backslashreplace")
