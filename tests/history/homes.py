"""Small homes in the shapes that Hermes leaves, for cases that are slow or impossible to bring about."""

import itertools
import json
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from typing import NamedTuple

from tests.support.product import main

NOON = datetime(2026, 5, 15, 12, 0, 0, 250_000)
AGENT = {"max_iterations": 90, "max_tokens": None}
CHILD_AGENT = {"max_iterations": 45, "max_tokens": None}
COMMAND = {"max_iterations": 90}
SUMMARY = {"role": "user", "content": "[CONTEXT COMPACTION] What went before."}
REVIEW_PROMPT = "Review the conversation above and update the skill, if need be."

_TABLES = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS sessions (
    id TEXT PRIMARY KEY, from_the_future, source, user_id, model, model_config, parent_session_id, started_at,
    ended_at, end_reason, message_count, api_call_count, input_tokens, output_tokens, cache_read_tokens,
    estimated_cost_usd, cost_status
);
CREATE TABLE IF NOT EXISTS messages (
    id INTEGER PRIMARY KEY, session_id, role, content, tool_calls, tool_call_id, timestamp, compacted
);
CREATE INDEX IF NOT EXISTS by_session ON messages (session_id, timestamp);
"""
_call_numbers = itertools.count()


def at(minutes):
    return NOON + timedelta(minutes=minutes)


def id_at(minutes):
    return f"{at(minutes):%Y%m%d_%H%M%S}_abc123"


def turn(prompt, *calls):
    """Each call is a tool, its arguments and its result."""
    messages = [{"role": "user", "content": prompt}]
    for tool, arguments, result in calls:
        call_id = f"call_{next(_call_numbers)}"
        call = {"id": call_id, "function": {"name": tool, "arguments": json.dumps(arguments)}}
        messages += [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": json.dumps(result)},
        ]
    return [*messages, {"role": "assistant", "content": f"I did: {prompt}"}]


def edit(skill, **result):
    return "skill_manage", {"action": "patch", "name": skill}, {"success": True} | result


def delegation(goal):
    return "delegate_task", {"goal": goal}, {"results": []}


def snapshot(path):
    """Everything of Hermes's: content, mode and modification time."""
    files = [
        each for each in path.rglob("*") if each.is_file() and "tracing" not in each.relative_to(path).parts
    ]
    return {each: (each.read_bytes(), each.stat().st_mode, each.stat().st_mtime_ns) for each in files}


class Output(NamedTuple):
    out: str
    err: str


class Home:
    def __init__(self, path, capsys):
        self.path = path
        self.sessions = path / "sessions"
        self.sessions.mkdir(parents=True, exist_ok=True)
        self._capsys = capsys

    def database(self):
        database = sqlite3.connect(self.path / "state.db", isolation_level=None)
        database.executescript(f"{_TABLES} PRAGMA synchronous = OFF;")
        return closing(database)

    def row(self, minutes, messages=(), *, id=None, parent=None, config=AGENT, ended=None, **columns):
        """`ended` is the minute and the reason."""
        session_id, start = id or id_at(minutes), at(minutes).timestamp()
        values = {
            "id": session_id,
            "source": "cli",
            "model": "old-model",
            "model_config": config and json.dumps(config),
            "parent_session_id": parent,
            "started_at": start,
            "ended_at": ended and at(ended[0]).timestamp(),
            "end_reason": ended and ended[1],
            "message_count": len(messages),
            "api_call_count": 1,
            "input_tokens": 100,
            "output_tokens": 10,
        } | columns
        with self.database() as database:
            marks = ", ".join("?" * len(values))
            database.execute(
                f"REPLACE INTO sessions ({', '.join(values)}) VALUES ({marks})", [*values.values()]
            )
            for index, m in enumerate(messages):
                calls = m.get("tool_calls") and json.dumps(m["tool_calls"])
                database.execute(
                    "INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
                    (
                        session_id,
                        m["role"],
                        m["content"],
                        calls,
                        m.get("tool_call_id"),
                        start + index,
                        m.get("old"),
                    ),
                )
        return session_id

    def file(self, minutes, messages, *, holds=None, started=None, updated=None, tools=("memory",), **keys):
        content = {
            "session_id": holds or id_at(minutes),
            "model": "old-model",
            "base_url": "http://localhost/v1",
            "platform": "cli",
            "session_start": at(minutes if started is None else started).isoformat(),
            "last_updated": at(minutes + 1 if updated is None else updated).isoformat(),
            "system_prompt": "Be brief. Grüße.",
            "tools": [{"function": {"name": name}} for name in tools],
            "message_count": len(messages),
            "messages": messages,
        } | keys
        path = self.sessions / f"session_{id_at(minutes)}.json"
        path.write_bytes(json.dumps(content, indent=2, ensure_ascii=False).encode())
        return path

    def run(self, *arguments, code=0):
        self._capsys.readouterr()
        returned = main([*map(str, arguments), "--home", str(self.path)])
        output = Output(*self._capsys.readouterr())
        assert returned == code, output
        return output

    def json(self, *arguments, code=0):
        return json.loads(self.run(*arguments, "--json", code=code).out)

    def ids(self, *filters):
        return [each["own_session_id"] for each in self.json("list", *filters)]

    def verdicts(self):
        return {e["own_session_id"]: [e["session_type"], e["parent_session_id"]] for e in self.json("list")}
