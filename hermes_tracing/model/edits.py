"""Edits to skills and memories, read from the attributes of a tool call."""

from collections.abc import Iterator
from typing import NamedTuple

from hermes_tracing.model import names
from hermes_tracing.model.values import MAX_NAME_BYTES, Attributes, clean_text

_SHELL = "terminal"


class Edit(NamedTuple):
    call_id: str | None
    tool: str
    action: str | None
    skill: str | None
    memory: str | None
    certain: bool
    """False for a shell command that names the file, and may only have read it."""


def edits_in(call: Attributes) -> Iterator[Edit]:
    tool, certain = label(call.get(names.TOOL_NAME)) or "", call.get(names.TOOL_CHANGED) is True
    if not (certain or (tool == _SHELL and call.get(names.ERROR_TYPE) != names.TOOL_NOT_RUN)):
        return
    call_id, action = label(call.get(names.TOOL_CALL_ID)), label(call.get(names.TOOL_ACTION))
    skill, memory = label(call.get(names.SKILL_NAME)), label(call.get(names.MEMORY_TARGET))
    skills = call.get(names.SKILL_NAMES) or ([skill] if skill or (certain and not memory) else [])
    actions = call.get(names.SKILL_ACTIONS) or [action] * len(skills)
    for name, its_action in zip(skills, actions, strict=False):
        yield Edit(call_id, tool, label(its_action), label(name), None, certain)
    if memory:
        yield Edit(call_id, tool, action, None, memory, certain)


def edited_skill(call: Attributes) -> str | None:
    """The first skill that the call certainly changed. Jaeger cannot search inside a list."""
    return next((edit.skill for edit in edits_in(call) if edit.certain and edit.skill), None)


def label(value: object) -> str | None:
    return clean_text(str(value), MAX_NAME_BYTES) if value else None
