"""Detect how this Hermes release behaves by looking at the agent, never at a version number."""

import sys
from typing import Any


def is_review(agent: Any) -> bool:
    return getattr(agent, "_memory_write_origin", None) == "background_review"


def is_review_of_a_session(agent: Any) -> bool:
    """Excludes the curator, which is also marked as a review from 0.18 but has no parent."""
    return is_review(agent) and bool(getattr(agent, "_parent_session_id", None))


def is_side_question(agent: Any) -> bool:
    """The temporary agent that answers ``/btw``, from 0.22."""
    return getattr(agent, "_memory_write_origin", None) == "side_question"


def is_subagent(agent: Any) -> bool:
    # The platform cannot tell us: before 0.17 a subagent has its parent's.
    return bool(getattr(agent, "_delegate_depth", 0))


def borrows_its_session(agent: Any) -> bool:
    """The agent runs under another agent's id and must not write its file. A side question does this."""
    return bool(getattr(agent, "_persist_disabled", False)) and not is_review(agent)


def may_adopt_continuation(agent: Any) -> bool:
    """From 0.20, a turn begins by leaving a session that state.db says was compressed by another agent."""
    compression = sys.modules.get("agent.conversation_compression")
    has_database = getattr(agent, "_session_db", None) is not None
    return has_database and hasattr(compression, "recover_rotated_compression_session")


def sends_auxiliary_attempts_one_way() -> bool:
    """From 0.20, every attempt at an auxiliary call passes through one function."""
    return hasattr(sys.modules.get("agent.auxiliary_client"), "_relay_sync_completion")


def splits_when_compressed(agent: Any) -> bool:
    """Whether compression gives the agent a new id. It never does without a database, or if done in place."""
    return bool(getattr(agent, "_session_db", None)) and not getattr(agent, "compression_in_place", False)


def remembers_its_file(agent: Any) -> bool:
    """0.13 and 0.14 fix the file's path at construction. Later releases derive it from the current id."""
    return hasattr(agent, "session_log_file")


def hermes_writes_file(agent: Any) -> bool:
    """True up to 0.14. From 0.15 it takes ``sessions.write_json_snapshots``, and 0.22 has no writer."""
    enabled = getattr(agent, "_session_json_enabled", remembers_its_file(agent))
    return bool(enabled) and hasattr(agent, "_save_session_log")


def would_overwrite_parents_file(agent: Any) -> bool:
    """0.15 to 0.17 name a review's file after its ``session_id``, which they set to the parent's."""
    return is_review_of_a_session(agent) and hermes_writes_file(agent) and not remembers_its_file(agent)
