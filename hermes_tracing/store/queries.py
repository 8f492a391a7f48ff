"""What the reading commands ask of the store."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from hermes_tracing.model.lineage import RECORD_VERSION, SessionType
from hermes_tracing.model.values import Attributes
from hermes_tracing.store.database import Store
from hermes_tracing.util import clock

_TYPES = {kind.value: kind for kind in SessionType}


class Published(NamedTuple):
    """The part of an identity that is shown, which is much quicker to read than the whole, and its turns."""

    session_id: str
    type: SessionType
    origin: SessionType
    parent_id: str | None
    root_id: str
    trace_id: str
    span_id: str
    start_ns: int
    details: Attributes
    turns: int
    last_error: str | None


class Spend(NamedTuple):
    calls: int = 0
    failed_calls: int = 0
    metered_calls: int = 0
    priced_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost_usd: float = 0


class Charge(NamedTuple):
    time_ns: int | None
    model: str | None
    spend: Spend
    in_hermes_total: bool = True


class ToolUse(NamedTuple):
    tool: str
    action: str
    skill: str
    memory: str
    calls: int
    changes: int


def published_from(record: Mapping[str, Any], turns: int = 0, last_error: str | None = None) -> Published:
    return Published(
        record["session_id"],
        _TYPES[record["type"]],
        _TYPES[record["origin"]],
        record["parent_id"],
        record["root_id"],
        record["trace_id"],
        record["span_id"],
        record["start_ns"],
        record["details"],
        turns,
        last_error,
    )


def published_sessions(store: Store) -> Iterator[Published]:
    for text, turns, last_error in store.execute("SELECT identity, turns, last_turn_error FROM sessions"):
        try:
            record = json.loads(text)
            if record["version"] <= RECORD_VERSION:
                yield published_from(record, turns, last_error)
        except (ValueError, LookupError, TypeError):
            continue  # its identity file still tells


def running_sessions(store: Store) -> set[str]:
    return {session_id for (session_id,) in store.execute("SELECT session_id FROM open_spans")}


def charges(store: Store, *, by_minute: bool = False) -> Iterator[tuple[str, Charge]]:
    """Each session's spend for each model, at the time of its first call unless it is ``by_minute``."""
    sums = ", ".join(f"sum({name})" for name in Spend._fields)
    groups = "session_id, minute, model" if by_minute else "session_id, model"
    for session_id, minute, model, counted, *spend in store.execute(
        f"SELECT session_id, min(minute), model, in_hermes_total, {sums} FROM usage "
        f"GROUP BY {groups}, in_hermes_total"
    ):
        yield session_id, Charge(minute * clock.MINUTE, model or None, Spend._make(spend), bool(counted))


def tool_uses(store: Store, session_id: str) -> list[ToolUse]:
    query = f"SELECT {', '.join(ToolUse._fields)} FROM tool_uses WHERE session_id = ?"
    return [ToolUse._make(row) for row in store.execute(query, (session_id,))]


def reconstructed_sessions(store: Store) -> set[str]:
    return {session_id for (session_id,) in store.execute("SELECT session_id FROM reconstructed")}


def reconstructed_services(store: Store) -> list[str]:
    """The service names that old sessions' spans carry: each is that of the session's identity."""
    query = """
        SELECT DISTINCT json_extract(identity, '$.source[0]."service.name"') AS name
        FROM sessions JOIN reconstructed USING (session_id) WHERE json_valid(identity) ORDER BY name
    """
    return [name for (name,) in store.execute(query) if name]


def mark_reconstructed(store: Store, session_id: str) -> bool:
    """False if it already was."""
    return store.execute("INSERT OR IGNORE INTO reconstructed VALUES (?)", (session_id,)).rowcount > 0
