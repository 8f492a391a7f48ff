"""How Hermes's releases differ, read off the agent rather than off a version number."""

from typing import Any


def is_review(agent: Any) -> bool:
    return getattr(agent, "_memory_write_origin", None) == "background_review"


def is_review_of_a_session(agent: Any) -> bool:
    """From 0.18 the curator carries the mark of a review too, but it has no parent."""
    return is_review(agent) and bool(getattr(agent, "_parent_session_id", None))


def is_subagent(agent: Any) -> bool:
    # Not the platform, which is the parent's before 0.17.
    return bool(getattr(agent, "_delegate_depth", 0))


def borrows_its_session(agent: Any) -> bool:
    """A fork that runs under another agent's id and must leave no mark on it, as side questions do."""
    return bool(getattr(agent, "_persist_disabled", False)) and not is_review(agent)


def splits_when_compressed(agent: Any) -> bool:
    """Otherwise it keeps its id: by default from 0.18, and always without a database."""
    return bool(getattr(agent, "_session_db", None)) and not getattr(agent, "compression_in_place", False)


def remembers_its_file(agent: Any) -> bool:
    """0.13 and 0.14 fix the file's path at construction. Later releases derive it from the current id."""
    return hasattr(agent, "session_log_file")


def hermes_writes_file(agent: Any) -> bool:
    """Always up to 0.14, by ``sessions.write_json_snapshots`` from 0.15, and never once that is removed."""
    enabled = getattr(agent, "_session_json_enabled", remembers_its_file(agent))
    return bool(enabled) and hasattr(agent, "_save_session_log")


def would_overwrite_parents_file(agent: Any) -> bool:
    """0.15 to 0.17 name a review's file after the id that they pin on it, which is its parent's."""
    return is_review_of_a_session(agent) and hermes_writes_file(agent) and not remembers_its_file(agent)
