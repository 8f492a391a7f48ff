"""A session's messages, unmasked, with the copies marked and each child placed where it began."""

import json
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from hermes_tracing.hermes import transcripts
from hermes_tracing.hermes.session_files import BadFileError, read_messages
from hermes_tracing.hermes.state_db import StateDbError
from hermes_tracing.hermes.transcripts import Message
from hermes_tracing.history.classifier import Records
from hermes_tracing.history.refresh import History
from hermes_tracing.history.transcript import copied_from
from hermes_tracing.model.lineage import SessionType
from hermes_tracing.query.sessions import SessionView
from hermes_tracing.util import clock

TOOL, SUMMARY = "tool", "summary"


@dataclass(slots=True)
class Entry:
    """A message, or a tool call together with its result."""

    role: str
    """Hermes's own, or ``summary`` for the summary that compression wrote."""
    key: str
    """Equal in every copy of the entry."""
    time_ns: int | None
    text: str
    """For a tool call, its result."""
    tool: str | None = None
    arguments: str | None = None
    goals: Sequence[str] = ()
    is_replayed: bool = False
    """It is a copy of a message of the parent, or of one that compaction kept."""
    children: list[SessionView] = field(default_factory=list)


def transcript_of(history: History, session: SessionView, children: Sequence[SessionView]) -> list[Entry]:
    """Empty if neither state.db nor a trajectory file has a message of the session."""
    with suppress(StateDbError):
        if records := history.classifier.records_of(session.id):
            messages = _messages(history, records)
            own = _review_start(messages) if records.is_last_turn_only else 0
            replayed, entries = _entries(messages[:own]), _entries(messages[own:])
            for entry in replayed:
                entry.is_replayed = True
            original = None if own else copied_from(history, session.id)
            _mark_copies(entries, _entries(_messages(history, original)) if original else [])
            _place(history, [entry for entry in entries if not entry.is_replayed], children)
            return replayed + entries
    return []


def _messages(history: History, records: Records) -> list[Message]:
    """The fullest record. Compression shortens state.db or the file, depending on the release."""
    found = [history.database.messages(records.session_id) if records.row else []]
    for file in records.files:
        with suppress(BadFileError):
            messages = read_messages(file.path)
            found.append(messages[: _review_start(messages)] if records.overwritten_by else messages)
    return max(found, key=len)


def _review_start(messages: Sequence[Message]) -> int:
    prompts = transcripts.prompt_positions(messages)
    start = transcripts.review_position(messages, prompts)
    return max(prompts, default=0) if start is None else start


def _entries(messages: Sequence[Message]) -> list[Entry]:
    entries = []
    # Some providers give several calls the same id. Their results come in the order of the calls.
    unanswered: dict[str, deque[Entry]] = defaultdict(deque)
    for message in messages:
        role, text, time = str(message.get("role")), transcripts.text_of(message), message.get("timestamp")
        time_ns = int(time * clock.SECOND) if isinstance(time, int | float) and 0 < time < 9e9 else None
        if role == TOOL and (waiting := unanswered[str(message.get("tool_call_id") or "")]):
            waiting.popleft().text = text
            continue
        if role == "assistant":
            unanswered.clear()
        if text.strip() or role == "user":
            role = SUMMARY if transcripts.is_summary(message) else role
            entries.append(Entry(role, f"{role} {transcripts.digest(text)}", time_ns, text))
        for call_id, tool, given in transcripts.calls_in(message):
            arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
            goals = transcripts.goals_of([message]) if tool == "delegate_task" else ()
            entries.append(Entry(TOOL, f"{tool} {call_id}", time_ns, "", tool, arguments, goals))
            unanswered[call_id].append(entries[-1])
    return entries


def _mark_copies(entries: Sequence[Entry], originals: Sequence[Entry]) -> None:
    """People repeat themselves, so only repeats at the start or beside a summary count as copies."""
    seen = {entry.key for entry in originals}
    repeats = []
    for entry in entries:
        repeats.append(entry.key in seen and entry.role != SUMMARY)
        seen.add(entry.key)
    runs = [range(len(entries))]
    for index, entry in enumerate(entries):
        if entry.role == SUMMARY:
            runs += [range(index - 1, -1, -1), range(index + 1, len(entries))]
    for run in runs:
        for index in takewhile(repeats.__getitem__, run):
            entries[index].is_replayed = True


def _place(history: History, entries: Sequence[Entry], children: Sequence[SessionView]) -> None:
    """A subagent goes under the call that names its goal, and any other child under the turn before it."""
    delegations = defaultdict(list)
    for entry in entries:
        for goal in entry.goals:
            delegations[goal].append(entry)
    turn_ends = list(_turn_ends(entries))
    for child in children if entries else ():
        prompt = history.database.first_prompt(child.id) if child.type == SessionType.SUBAGENT else None
        if calls := delegations.get(transcripts.digest(prompt or "")):
            (calls.pop(0) if len(calls) > 1 else calls[0]).children.append(child)
        else:
            later = (end for end, next_ns in turn_ends if next_ns > (child.start_ns or next_ns))
            next(later, entries[-1]).children.append(child)


def _turn_ends(entries: Sequence[Entry]) -> Iterator[tuple[Entry, int]]:
    """The last entry of each turn, with the time of the next prompt."""
    for entry, following in pairwise(entries):
        if following.role == "user" and following.time_ns:
            yield entry, following.time_ns
