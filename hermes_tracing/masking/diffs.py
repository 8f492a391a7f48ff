"""The difference between two states of a file, without its secrets."""

import difflib

from hermes_tracing.masking.messages import masked
from hermes_tracing.model.edits import LARGEST_COMPARED_FILE


def masked_diff(name: str, before: bytes | None, after: bytes | None) -> str:
    """A unified diff. ``None`` stands for a file that does not exist."""
    name = masked(name)
    head = [f"--- {'/dev/null' if before is None else name}", f"+++ {'/dev/null' if after is None else name}"]
    states = (before or b"", after or b"")
    if any(len(state) > LARGEST_COMPARED_FILE or b"\0" in state for state in states):
        return "\n".join([*head, "The file is binary, or too large to compare.", ""])
    # Mask first: a few lines from the middle of a private key would not be recognised.
    old, new = (_lines(masked(state.decode("utf-8-sig", "replace"))) for state in states)
    hunks = list(difflib.unified_diff(old, new, lineterm=""))[2:]
    if not hunks and before and after:
        hunks = ["Only a masked secret or the line endings changed."]
    return "\n".join([*head, *hunks, ""])


def _lines(text: str) -> list[str]:
    """Numbered as an editor does. ``splitlines`` also breaks at form feeds and the like."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
