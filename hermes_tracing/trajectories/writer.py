"""Write an agent's trajectory file, in the shape that Hermes gives it."""

import json
import sys
import time
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from hermes_tracing.hermes.home import path_of
from hermes_tracing.hermes.state_db import StateDb, StateDbError
from hermes_tracing.hermes.transcripts import OPENING_MESSAGES, is_summary
from hermes_tracing.masking.known import KnownSecrets
from hermes_tracing.masking.messages import masked, plain
from hermes_tracing.model.lineage import Identity, SessionType
from hermes_tracing.recording.recorder import Recorder
from hermes_tracing.trajectories import marks
from hermes_tracing.trajectories.layout import Builder, Layout
from hermes_tracing.trajectories.marks import OUR_LAYOUT, Sighting
from hermes_tracing.util import clock
from hermes_tracing.util.files import remove_abandoned_temporaries, write_atomically
from hermes_tracing.util.guard import recovered, warn_once
from hermes_tracing.util.recent import Recent

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, allow_nan=False).encode
_layouts: Recent[Path, Layout] = Recent(2048)
_known_compactions: Recent[Path, int] = Recent(2048)
_sweep_once = cache(remove_abandoned_temporaries)
_BUSY_SECONDS = 0.05
_LONG_BLANK_RUN = "\n" * 32


def write(agent: Any, recorder: Recorder, session: Identity, messages: list[Any]) -> None:
    folder = recorder.folder
    path = path_of(recorder.folder.home, session.session_id)
    earlier = _layouts.get(path)
    try:
        _sweep_once(path.parent)
        if not path.exists():
            # If marking fails, write the file anyway. The only cost is that it will never be pruned.
            with suppress(OSError):
                marks.mark_as_created(folder, path)
        elif not earlier and not _may_replace(path, len(messages)):
            return
        if not earlier and session.parent_id:  # A review repeats its parent's messages, prompt and tools.
            earlier = _layouts.get(path_of(folder.home, session.parent_id))
        known = KnownSecrets(earlier.secrets if earlier else ())
        compactions = _compactions(folder.home, path, session, messages)
        file = _build(agent, session, messages, compactions, earlier, known)
        # A secret that was recognised only now may also stand in a part that was masked before.
        if new := known.values.difference(earlier.secrets if earlier else ()):
            data = b"".join(file.chunks())
            if any(secret.encode(errors="backslashreplace") in data for secret in new):
                file = _build(agent, session, messages, compactions, None, known)
        layout = file.layout(path, write_atomically(path, file.chunks()))
        _layouts.put(path, layout._replace(secrets=frozenset(known.values)))
    except OSError as error:
        warn_once(str(path.parent), f"cannot write trajectory files to {path.parent}: {error.strerror}.")
    else:
        recovered(str(path.parent))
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
    home = recorder.folder.home
    with StateDb(home, wait=_BUSY_SECONDS, inside_hermes=True) as database:
        row = database.row(session_id) if session_id else None
        message_id = database.first_message_id(row) if row else None
    if not (row and message_id):
        return None
    return Sighting(row.id, (home / "state.db").stat().st_ino, message_id, row.started_at or 0.0, time.time())


def _compactions(home: Path, path: Path, session: Identity, messages: list[Any]) -> int:
    """state.db also has those of other processes. While it is locked, the last count stands."""
    if not any(isinstance(each, dict) and is_summary(each) for each in messages[:OPENING_MESSAGES]):
        return 0
    with suppress(StateDbError), StateDb(home, wait=_BUSY_SECONDS, inside_hermes=True) as database:
        _known_compactions.put(
            path,
            database.compactions(session.session_id, is_split=session.type is SessionType.COMPRESSION_SPLIT),
        )
    return _known_compactions.get(path) or 0


def _may_replace(path: Path, message_count: int) -> bool:
    """Whether we may overwrite a file that this process does not remember writing."""
    data = path.read_bytes()
    try:
        # Follow Hermes's rule for its own files: never replace a transcript with a shorter one.
        return OUR_LAYOUT in data or len(json.loads(data)["messages"]) <= message_count
    except (ValueError, TypeError, LookupError, RecursionError):
        return True


def _build(
    agent: Any,
    session: Identity,
    messages: list[Any],
    compactions: int,
    earlier: Layout | None,
    known: KnownSecrets,
) -> Builder:
    is_scaffolding = getattr(sys.modules.get("run_agent"), "_is_ephemeral_scaffolding", lambda _: False)

    def masked_json(value: object) -> bytes:
        return _json(masked(value, known))

    def encode_message(message: object) -> bytes:
        return b"" if is_scaffolding(message) else masked_json(_tidied(agent, message))

    file = Builder(earlier)
    file.add_messages(list(messages), encode_message)
    for name, value in {"session_id": agent.session_id, **session.file_keys(), "model": agent.model}.items():
        file.add_field(name, value, _json)
    file.add_field("base_url", agent.base_url, masked_json)
    file.add_field("platform", agent.platform, _json)
    # /resume leaves the agent's session_start as that of the session before. A review's goes with its
    # session_id, which is its parent's, as in the files that Hermes writes.
    is_own = agent.session_id == session.session_id
    start = datetime.fromtimestamp(session.start_ns / clock.SECOND) if is_own else agent.session_start
    file.add_field("session_start", start.isoformat(), _json)
    file.add_field("last_updated", datetime.now().isoformat(), _json)
    if compactions:
        file.add_field("compactions", compactions, _json)
    file.add_field("system_prompt", getattr(agent, "_cached_system_prompt", None) or "", masked_json)
    file.add_field("tools", agent.tools or [], _json)
    file.add_field("message_count", file.message_count, _json)
    return file


def _tidied(agent: Any, message: Any) -> Any:
    """Trim a reply as Hermes does in its own files."""
    if isinstance(message, dict) and message.get("role") == "assistant":
        text = message.get("content")
        if text and isinstance(text, str) and hasattr(agent, "_clean_session_content"):
            # Hermes's method only matters around reasoning tags, and is quadratic in a run of blank lines.
            is_simple = "<" not in text or _LONG_BLANK_RUN in text
            return message | {"content": text.strip() if is_simple else agent._clean_session_content(text)}
    return message


def _json(value: object) -> bytes:
    try:
        text = _encode(value)
    except (TypeError, ValueError, RecursionError):
        text = _encode(plain(value))
    # A lone surrogate becomes \udXXX, which is also how JSON spells it.
    return text.encode("utf-8", "backslashreplace")
