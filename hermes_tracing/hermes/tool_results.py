"""What a tool call's arguments and result say about it, for live calls and old transcripts alike."""

import json
import re
from typing import Any

from hermes_tracing.model import names
from hermes_tracing.model.values import MAX_NAME_BYTES, Attributes

_EDITING_TOOLS = ("skill_manage", "memory")
_DESCRIBED_TOOLS = (*_EDITING_TOOLS, "skill_view")
_LABEL = re.compile(r"[a-z_]{1,32}")
_FAILURE_HINT = re.compile(r'"(?:success": ?false|error": ?+(?!null)|exit_code": ?[-1-9])')
_RAISED = ("Error executing tool", "Error: ")
_SKIPPED = ("[Tool execution cancelled", "[Tool execution skipped")
_STOPPED_COMMAND = "[Command interrupted]"
_DUPLICATE_MEMORY = "Entry already exists"


def parse_arguments(arguments: object) -> dict[str, Any]:
    """A model's arguments, which may be a JSON text, or nonsense."""
    return arguments if isinstance(arguments, dict) else _leading_object(arguments)


def describe_call(tool: str, call_id: str | None, arguments: object) -> Attributes:
    """The attributes of a tool span that are known at its start. Arguments are content, bar these few."""
    attributes: Attributes = {names.OPERATION: names.TOOL, names.TOOL_NAME: tool, names.TOOL_CALL_ID: call_id}
    if tool not in _DESCRIBED_TOOLS:
        return attributes
    given = parse_arguments(arguments)
    action = "view" if tool == "skill_view" else "batch" if given.get("operations") else given.get("action")
    attributes[names.TOOL_ACTION] = _label(action)
    if tool == "memory":
        attributes[names.MEMORY_TARGET] = _label(given.get("target") or "memory")
    elif isinstance(given.get("name"), str):
        attributes[names.SKILL_NAME] = given["name"][:MAX_NAME_BYTES]
    return attributes


def describe_result(tool: str, result: object) -> Attributes:
    """The attributes of a tool span that its result decides."""
    attributes: Attributes = {}
    if error_type := _error_type(result):
        attributes[names.ERROR_TYPE] = error_type
    if tool in _EDITING_TOOLS:
        # An edit that awaits approval succeeds without changing anything, and so does a duplicate.
        outcome = _leading_object(result)
        is_idle = outcome.get("staged") or str(outcome.get("message")).startswith(_DUPLICATE_MEMORY)
        attributes[names.TOOL_CHANGED] = outcome.get("success") is True and not is_idle
    return attributes


def _error_type(result: object) -> str | None:
    if isinstance(result, str):
        if result.startswith(_SKIPPED):
            return names.INTERRUPTED
        if result.startswith(_RAISED):
            return names.TOOL_ERROR
        # Results can be megabytes, so only those that might report a failure are parsed.
        if not result.startswith("{") or not _FAILURE_HINT.search(result):
            return None
    outcome = result if isinstance(result, dict) else _leading_object(result)
    was_stopped = outcome.get("exit_code") == 130 and _STOPPED_COMMAND in str(outcome.get("output"))
    if was_stopped or outcome.get("status") in ("cancelled", "interrupted"):
        return names.INTERRUPTED
    failed = outcome.get("success") is False or outcome.get("error") or outcome.get("exit_code")
    return names.TOOL_ERROR if failed else None


def _leading_object(text: object) -> dict[str, Any]:
    """Hermes may append hints for the model after a result's JSON."""
    if not isinstance(text, str):
        return {}
    try:
        value, _ = json.JSONDecoder(strict=False).raw_decode(text.lstrip())
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _label(value: object) -> str | None:
    return value if isinstance(value, str) and _LABEL.fullmatch(value) else None
