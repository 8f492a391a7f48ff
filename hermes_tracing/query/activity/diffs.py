"""What an edit changed, as a unified diff. The text comes from the call's arguments in Hermes's records."""

import difflib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hermes_tracing.hermes.state_db import StateDbError
from hermes_tracing.hermes.tool_results import operations_of, parse_arguments
from hermes_tracing.history.home import Home
from hermes_tracing.history.transcript import Transcript
from hermes_tracing.masking.messages import masked
from hermes_tracing.model.edits import Edit, edits_in

NO_RECORD = "No record of this call is left in state.db or a trajectory file."

_OLD_KEYS = ("old_string", "old_text")
_NEW_KEYS = ("new_string", "content", "file_content")
_MEMORY_FILES = {"memory": "memories/MEMORY.md", "user": "memories/USER.md"}
_NOTES = {
    "edit": "The call replaced the whole file, and does not say what it held before.",
    "write_file": "The call wrote the whole file, and does not say what it held before.",
    "delete": "The call deleted the skill, and does not say what it held.",
    "remove_file": "The call removed a file, and does not say what it held.",
}


def diff_of(home: Home, session_id: str, edit: Edit, earlier: int) -> tuple[str | None, str | None]:
    """The masked diff, and a note. ``earlier`` is how many edits just like this one came before it."""
    with suppress(StateDbError):
        like_it = [
            operation
            for entry in Transcript(home, session_id).own()
            if entry.tool and edit.call_id
            for each, operation in _with_operations(
                list(edits_in(entry.tool)), parse_arguments(entry.arguments)
            )
            if each == edit
        ]
        if len(like_it) > earlier:
            return _describe(edit, masked(like_it[earlier]), home.path)
    return None, NO_RECORD


def _with_operations(edits: list[Edit], arguments: dict[str, Any]) -> Iterator[tuple[Edit, dict[str, Any]]]:
    """Each edit of a call, with the arguments that describe it."""
    operations = operations_of(arguments)
    for index, edit in enumerate(edits):
        is_one_of_several = edit.tool == "skill_manage" and index < len(operations)
        yield edit, operations[index] if is_one_of_several else arguments


def _describe(edit: Edit, arguments: dict[str, Any], home: Path) -> tuple[str | None, str | None]:
    if not edit.certain:
        return None, f"This command names the file, and may have changed it: {arguments.get('command')}"
    if isinstance(patch := arguments.get("patch"), str):
        return patch, "This is the patch as the agent wrote it."
    in_skill = f"skills/{edit.skill}/{arguments.get('file_path') or 'SKILL.md'}"
    path = str(arguments.get("path") or _MEMORY_FILES.get(edit.memory or "", in_skill))
    path = path.removeprefix(f"{home}/")
    hunks = []
    for operation in operations_of(arguments) or [arguments]:
        old, new = (
            next((str(operation[k]) for k in keys if operation.get(k)), "") for keys in (_OLD_KEYS, _NEW_KEYS)
        )
        hunks += list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm=""))[2:]
    diff = "\n".join([f"--- {path}", f"+++ {path}", *hunks, ""]) if hunks else None
    return diff, _NOTES.get(edit.action or "")
