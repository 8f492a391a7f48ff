"""The tools that sessions called, and the skills and memories that they changed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hermes_tracing.history.activity import read_tool_uses
from hermes_tracing.history.home_history import History
from hermes_tracing.model.tool_uses import ToolUse
from hermes_tracing.query.forms import Json
from hermes_tracing.query.sessions import SessionView

# A transcript has the traced calls too, unless compression has dropped them. So the larger count is right.
_USES = """
    SELECT tool, action, skill, memory, max(calls), max(changes) FROM tool_uses WHERE session_id = ?
    GROUP BY tool, action, skill, memory
"""


class Change(NamedTuple):
    tool: str
    action: str | None
    skill: str | None
    memory: str | None
    times: int

    def to_json(self) -> Json:
        return {
            "tool": self.tool,
            "action": self.action,
            "skill": self.skill,
            "memory": self.memory,
            "count": self.times,
        }


def tool_uses(history: History, sessions: Sequence[SessionView]) -> dict[str, list[ToolUse]]:
    """By session id."""
    read_tool_uses(history, [session.id for session in sessions if session.tools_unread])
    return {each.id: list(map(ToolUse._make, history.store.execute(_USES, (each.id,)))) for each in sessions}


def changes_in(uses: Iterable[ToolUse]) -> list[Change]:
    return [
        Change(use.tool, use.action or None, use.skill or None, use.memory or None, use.changes)
        for use in uses
        if use.changes
    ]
