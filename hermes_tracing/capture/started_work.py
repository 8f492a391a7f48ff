"""Remember the tool calls that started work which goes on after them, so that it can be traced back."""

import re

from hermes_tracing.model.causes import Sender
from hermes_tracing.model.spans import SpanRef
from hermes_tracing.recording.recorder import OpenSpan, current_sender
from hermes_tracing.util.recent import Recent

# Searched for rather than parsed, because a command's result can be megabytes. Quotes inside the command's
# own output are escaped, so they never match.
_DELEGATION_ID = re.compile(r'"delegation_id": ?"([\w-]+)"')
_ID_IN_RESULT = {
    "terminal": re.compile(r'"session_id": ?"([\w-]+)"'),
    "delegate_task": _DELEGATION_ID,
    "cronjob_manage": _DELEGATION_ID,  # From 0.22, running a job at once is a delegation.
}
TOOLS = frozenset(_ID_IN_RESULT)

# By the id of a background process or delegation. Both report to the process that started them.
_origins: Recent[str, tuple[SpanRef, Sender | None]] = Recent(1024)


def note_result(span: OpenSpan, tool: str, result: object) -> None:
    if isinstance(result, str):
        for work_id in _ID_IN_RESULT[tool].findall(result):
            _origins.put(work_id, (span.ref, current_sender()))


def origin_of(work_id: str | None) -> tuple[SpanRef, Sender | None] | None:
    """The call that started a process or delegation, and the sender of that call's turn."""
    return _origins.get(work_id) if work_id else None
