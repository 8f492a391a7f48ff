"""Edits that waited for approval. When one is applied, it gets a span under the call that asked for it."""

import json
from collections.abc import Mapping
from typing import Any

from hermes_tracing.capture import host
from hermes_tracing.capture.patching import Call, Observation, Patch
from hermes_tracing.capture.skills.calls import watching
from hermes_tracing.capture.tools import spans
from hermes_tracing.hermes.tool_results import describe_call
from hermes_tracing.model import names
from hermes_tracing.recording.per_home import recorders
from hermes_tracing.recording.recorder import OpenSpan
from hermes_tracing.store import creators
from hermes_tracing.store.creators import Created


def _start(record: Mapping[str, Any], tool: str, arguments: object) -> OpenSpan | None:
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


def _observe_approval(call: Call) -> Observation:
    tool = "memory" if call.argument(0, "subsystem") == "memory" else "skill_manage"
    record = call.argument(1, "rec")
    arguments = record.get("payload")
    if span := _start(record, tool, arguments):
        with watching(span, tool, arguments, None):
            yield
        spans.end(span, tool, arguments, json.dumps({"success": bool(call.result and call.result[0])}), None)


# No hook says that an edit was an approved one, and none at all follows an edit to a memory.
APPROVAL = Patch(
    "hermes_cli.write_approval_commands",
    "_apply_one",
    _observe_approval,
    "the edits that are applied on approval",
)
