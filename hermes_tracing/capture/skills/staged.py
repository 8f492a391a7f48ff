"""Edits that waited for approval. When one is applied, it gets a span under the call that asked for it."""

import inspect
import json
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from contextvars import copy_context
from functools import partial
from typing import Any

from hermes_tracing.capture import host
from hermes_tracing.capture.hooks import Hook
from hermes_tracing.capture.patching import Call
from hermes_tracing.capture.skills import catalog
from hermes_tracing.capture.skills.calls import watching
from hermes_tracing.capture.tools import spans
from hermes_tracing.hermes.tool_results import describe_call, operations_of, safe_skill_name
from hermes_tracing.model import local_names, names
from hermes_tracing.model.edits import SkillVersion, version_of
from hermes_tracing.recording.per_home import recorders
from hermes_tracing.recording.recorder import OpenSpan
from hermes_tracing.store import creators
from hermes_tracing.store.creators import Created
from hermes_tracing.util import clock
from hermes_tracing.util.guard import guard
from hermes_tracing.util.recent import Recent

MODULE, APPLY = "hermes_cli.write_approval_commands", "_apply_one"

_APPLY_SECONDS = 2
_POLL_SECONDS = 0.02
_EDITED = ("created", "patched", "edited")
# How many operations of each staged call Hermes has reported.
_reported: Recent[str, int] = Recent(16)


def start(record: Mapping[str, Any], tool: str, arguments: object) -> OpenSpan | None:
    """``record`` is Hermes's record of the staged call. ``None`` if that call was not traced."""
    home = host.current_home()
    author = creators.find([home], Created.STAGED_EDIT, str(record.get("id")))
    if not (author and (recorder := recorders.for_home(home))):
        return None
    session = recorder.find(author.parent.session_id)
    while session and session.trace_id != author.call.trace_id:
        session = recorder.find(session.session_id, session.segment + 1)
    if session is None:
        return None
    attributes = describe_call(tool, None, arguments)
    attributes |= {names.CONVERSATION_ID: session.session_id, names.AGENT_NAME: session.type}
    return OpenSpan(recorder, session, author.call.span_id, f"{names.TOOL} {tool}", attributes)


def end(span: OpenSpan, tool: str, arguments: object, *, is_applied: bool) -> None:
    spans.end(span, tool, arguments, json.dumps({"success": is_applied}), None)


def _observe_lifecycle(call: Call) -> None:
    """Hermes reports each operation once it is done. Its ledger has the diff."""
    if call.kwargs.get("action") not in _EDITED or not (record := _being_applied()):
        return
    operations = operations_of(record["payload"]) or [record["payload"]]
    done = _reported.get(record["id"]) or 0
    _reported.put(record["id"], done + 1)
    name = str(call.kwargs.get("skill_name"))
    operation = operations[done % len(operations)] | {"name": name}
    if not (span := start(record, "skill_manage", operation)):
        return
    folder, now = catalog.find(name, catalog.folders(catalog.roots())), clock.now_ns()
    found: dict[str, Any] = {names.TOOL_CHANGED: True, names.SKILL_EDITED: safe_skill_name(name)}
    if folder and (text := catalog.read(folder / catalog.SKILL_FILE)):
        found[names.SKILL_VERSION] = version_of(text)
        if operation.get("file_path") in (None, "", catalog.SKILL_FILE):
            found[local_names.SKILLS_MADE] = [
                SkillVersion(version_of(text), now, catalog.name_of(folder)).encode()
            ]
    span.end(found, now)


def _being_applied() -> dict[str, Any] | None:
    """The hook does not say that an edit is an approved one, or which."""
    frame = inspect.currentframe()
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != (MODULE, APPLY):
        frame = frame.f_back
    return frame.f_locals.get("rec") if frame else None


def _observe_command(call: Call) -> None:
    """No hook follows an approved edit to a memory, or the deletion of a skill. This one comes before."""
    kind, (verb, chosen, *_) = (
        call.kwargs.get("command"),
        f"{call.kwargs.get('args_raw')} - -".lower().split(),
    )
    if kind not in ("memory", "skills") or verb not in ("approve", "apply"):
        return
    from tools.write_approval import list_pending

    tool = "memory" if kind == "memory" else "skill_manage"
    records = [each for each in list_pending(kind) if chosen in ("all", each["id"])]
    for record in records:
        arguments, watch = record["payload"], ExitStack()
        is_unreported = (
            tool == "memory" or describe_call(tool, None, arguments)[names.TOOL_ACTION] == "delete"
        )
        if is_unreported and (span := start(record, tool, arguments)):
            # Hermes applies several edits in one go, and their changes to a file cannot be told apart.
            if len(records) == 1:
                watch.enter_context(watching(span, tool, arguments, None))
            wait = partial(_end_when_applied, span, tool, kind, record, watch)
            threading.Thread(target=copy_context().run, args=(wait,), name="hermes-tracing").start()


def _end_when_applied(span: OpenSpan, tool: str, kind: str, record: dict[str, Any], watch: ExitStack) -> None:
    """Hermes deletes its record of the call once it has applied it, and keeps it if that failed."""
    with guard:
        from tools.write_approval import get_pending

        deadline = time.monotonic() + _APPLY_SECONDS
        with watch:
            while (is_left := get_pending(kind, record["id"])) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
        end(span, tool, record["payload"], is_applied=not is_left)


RECENT_HOOKS = (
    Hook("on_skill_lifecycle", _observe_lifecycle, "the edits to skills that are applied on approval"),
    Hook("pre_command", _observe_command, "the edits to memories that are applied on approval"),
)
