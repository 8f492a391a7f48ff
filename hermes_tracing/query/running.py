"""What a running session is doing at this moment."""

import json
from itertools import takewhile
from typing import NamedTuple

from hermes_tracing.model import names
from hermes_tracing.model.spans import SpanStart
from hermes_tracing.model.values import MAX_NAME_BYTES, Json, clean_text
from hermes_tracing.store.schema import Store
from hermes_tracing.util import clock
from hermes_tracing.util.times import iso_time

_SLOW_SECONDS = 120
_FAILURES_IN_A_ROW = 3
_CALLS_SEARCHED = 200


class OpenCall(NamedTuple):
    name: str
    start_ns: int
    seconds: float
    is_slow: bool

    def to_json(self) -> Json:
        return {
            "name": self.name,
            "started_at": iso_time(self.start_ns),
            "seconds": self.seconds,
            "slow": self.is_slow,
        }


class Activity(NamedTuple):
    turn_start_ns: int
    open_calls: list[OpenCall]
    failing_tools: dict[str, int]
    """The tools whose latest calls in this turn have all failed, with how many those are."""

    def to_json(self) -> Json:
        return {
            "turn_started_at": iso_time(self.turn_start_ns),
            "open_calls": [call.to_json() for call in self.open_calls],
            "failing_tools": self.failing_tools,
        }


def activity_of(store: Store, session_id: str) -> Activity | None:
    records = store.execute("SELECT record FROM open_spans WHERE session_id = ?", (session_id,))
    starts = sorted((SpanStart(*json.loads(record)) for (record,) in records), key=lambda each: each.start_ns)
    if not starts:
        return None
    calls = []
    for start in starts:
        if start.attributes.get(names.OPERATION) != names.TURN:
            seconds = max(0, round((clock.now_ns() - start.start_ns) / clock.SECOND, 3))
            # A delegation lasts as long as its subagents work, and they are watched themselves.
            is_slow = seconds >= _SLOW_SECONDS and start.attributes.get(names.TOOL_NAME) != "delegate_task"
            calls.append(OpenCall(clean_text(start.name, MAX_NAME_BYTES), start.start_ns, seconds, is_slow))
    return Activity(starts[0].start_ns, calls, _failing_tools(store, session_id, starts[0].start_ns))


def _failing_tools(store: Store, session_id: str, since_ns: int) -> dict[str, int]:
    errors: dict[str, list[str | None]] = {}
    query = """SELECT tool, error FROM tool_calls WHERE session_id = ? AND start_ns >= ?
               ORDER BY start_ns DESC LIMIT ?"""
    for tool, error in store.execute(query, (session_id, since_ns, _CALLS_SEARCHED)):
        errors.setdefault(tool, []).append(error)
    streaks = {tool: len(list(takewhile(bool, newest_first))) for tool, newest_first in errors.items()}
    return {tool: count for tool, count in streaks.items() if count >= _FAILURES_IN_A_ROW}
