"""Decide an agent's role, parent and cron job. Each has two or more sources, and any one is enough."""

import sys
from typing import Any

from hermes_tracing.capture.sessions.builders import BACKGROUND_PREFIXES, Builder, Role
from hermes_tracing.hermes.ids import cron_job_of, cron_job_of_request
from hermes_tracing.model.lineage import SessionType
from hermes_tracing.util.guard import warn_once

_TYPES = {
    Role.CRON: SessionType.CRON,
    Role.SUBAGENT: SessionType.SUBAGENT,
    Role.REVIEW: SessionType.REVIEW_AGENT,
    Role.CURATOR: SessionType.REVIEW_AGENT,
}
# Hermes's hosts build conversations. These packages build only agents of the other roles.
_NOT_HOSTS = ("agent.", "tools.", "cron.")


def type_of(role: Role) -> SessionType:
    return _TYPES.get(role, SessionType.USER)


def role_and_parent(agent: Any, first_id: str, builder: Builder) -> tuple[Role, str | None]:
    """``first_id`` is the agent's id at construction. Hermes later gives a fork the id of its parent."""
    mark = getattr(agent, "_memory_write_origin", None)
    parent_id = builder.parent_id or getattr(agent, "_parent_session_id", None)
    borrowed_id = agent.session_id if agent.session_id != first_id else None
    if mark == "side_question" or builder.role is Role.SIDE_QUESTION:
        return Role.SIDE_QUESTION, None
    # The curator is marked as a review too, from 0.18.
    is_curator = builder.role is Role.CURATOR or (agent.platform == "curator" and not parent_id)
    if is_curator:
        return Role.CURATOR, None
    # Platforms come after marks and builders: reviews, and subagents before 0.17, inherit their parent's.
    if mark == "background_review" or builder.role is Role.REVIEW:
        return Role.REVIEW, parent_id or borrowed_id
    if getattr(agent, "_delegate_depth", 0) or builder.role is Role.SUBAGENT:
        return Role.SUBAGENT, parent_id
    if parent_id and parent_id == borrowed_id:
        _warn(builder, "an agent runs under its parent's id", "Its turns are recorded as its parent's")
        return Role.UNKNOWN_FORK, None
    if agent.platform == "subagent" and parent_id:
        return Role.SUBAGENT, parent_id
    if agent.platform == "cron" or builder.role is Role.CRON:
        return Role.CRON, None
    if builder.role in (Role.BACKGROUND, Role.BATCH):
        return builder.role, builder.parent_id
    is_like_background = first_id.startswith(BACKGROUND_PREFIXES) and not builder.place.startswith("__main__")
    if parent_id or is_like_background or builder.place.startswith(_NOT_HOSTS):
        _warn(builder, "an agent seems to have been started by another", "It is recorded as a user session")
    return Role.CONVERSATION, None


def job_of(session_id: str, task_id: object, builder: Builder) -> str | None:
    """The job of a cron agent. Call this on the thread of its turn."""
    # What `ctx.current_cron_execution()` calls, from 0.22. `instrument()` has no ctx.
    executions = sys.modules.get("cron.execution_identity")
    execution = executions.current_cron_execution() if executions else None
    job = cron_job_of_request(task_id) or getattr(execution, "job_id", None)
    job = job or builder.job or cron_job_of(session_id)
    if not job:
        _warn(builder, "a cron agent does not name its job", "It is recorded without one")
    return job


def _warn(builder: Builder, problem: str, result: str) -> None:
    built = f" It was built in {builder.place}." if builder.place else ""
    message = f"{problem}, and fits no pattern that we know.{built} {result}. Update hermes-tracing."
    warn_once(message, message)
