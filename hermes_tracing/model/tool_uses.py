"""How often a session used a tool, read from the attributes of its tool calls."""

from collections.abc import Iterator
from typing import NamedTuple

from hermes_tracing.model import names
from hermes_tracing.model.values import MAX_NAME_BYTES, Attributes, clean_text


class ToolUse(NamedTuple):
    tool: str
    action: str
    """Empty unless this is a skill or memory tool, like the next two."""
    skill: str
    memory: str
    calls: int
    changes: int


def uses_in(call: Attributes) -> Iterator[ToolUse]:
    """One use for each operation of the call. Only the first counts as a call."""
    skills = call.get(names.SKILL_NAMES) or [call.get(names.SKILL_NAME)]
    actions = call.get(names.SKILL_ACTIONS) or [call.get(names.TOOL_ACTION)]
    tool, memory = _label(call.get(names.TOOL_NAME)), _label(call.get(names.MEMORY_TARGET))
    changed = call.get(names.TOOL_CHANGED) is True
    for index, (skill, action) in enumerate(zip(skills, actions, strict=False)):
        yield ToolUse(tool, _label(action), _label(skill), memory, int(index == 0), int(changed))


def _label(value: object) -> str:
    return clean_text(str(value or ""), MAX_NAME_BYTES)
