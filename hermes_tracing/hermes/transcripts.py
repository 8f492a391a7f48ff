"""Summarise a list of messages from a file or from state.db. Message text is only returned as digests."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple

from hermes_tracing.hermes.edited_files import describe_edit
from hermes_tracing.hermes.tool_results import (
    describe_call,
    describe_result,
    parse_arguments,
    safe_tool_name,
    unwrap_call,
)
from hermes_tracing.model.edits import edited_skill
from hermes_tracing.model.names import ERROR_TYPE, SKILL_EDITED, TOOL_NAME
from hermes_tracing.model.values import Attributes

Message = dict[str, Any]

OPENING_MESSAGES = 16
"""Compression keeps a few messages ahead of its summary, so the summary is among these."""

# The only prompt texts that the classifier uses. Evidence from ids and rows always outranks them.
_REVIEW_OPENING = "Review the conversation above"
_REVIEW_KINDS = {"consider saving": "memory", "update the skill": "skills", "update two": "both"}
# The last label starts an existing message into which Hermes has merged the summary.
_SUMMARY_LABELS = ("[CONTEXT COMPACTION", "[CONTEXT SUMMARY", "[PRIOR CONTEXT")
_KEPT_REPLIES = 64
_DIGESTED_CHARACTERS = 2000


class Opening(NamedTuple):
    prompt: str | None
    """A digest of the first user message."""
    exchange: str | None
    """A digest of that message and its answer. Only copies of the same conversation share it."""
    has_summary: bool
    is_dialogue: bool
    """A user message follows a finished answer. That never happens in a subagent's transcript."""


class Step(NamedTuple):
    """A prompt, or a tool call."""

    key: str
    """Equal in every copy of the message."""
    time: float | None
    tool: Attributes | None
    arguments: object = None
    answered_at: float | None = None
    """For a prompt, the time of the model's first reply."""


def text_of(message: Message) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""


def digest(text: str) -> str:
    data = text.strip()[:_DIGESTED_CHARACTERS].encode(errors="replace")
    return blake2b(data, digest_size=6).hexdigest()


def opening_of(messages: Sequence[Message]) -> Opening:
    prompt = exchange = None
    has_summary = is_dialogue = answered = False
    for message in messages[:OPENING_MESSAGES]:
        role = message.get("role")
        if role not in ("user", "assistant"):
            continue
        text = text_of(message)
        if is_summary(message):
            has_summary, answered = True, False
        elif role == "user":
            prompt = prompt or digest(text)
            is_dialogue |= answered
        else:
            if prompt and not exchange:
                exchange = digest(prompt + _reply_key(message))
            answered = (
                bool(text) and not message.get("tool_calls") and message.get("finish_reason") != "length"
            )
    return Opening(prompt, exchange, has_summary, is_dialogue)


def last_reply(messages: Sequence[Message]) -> str | None:
    replies = (message for message in reversed(messages) if message.get("role") == "assistant")
    return next(map(_reply_key, replies), None)


def replies_after_summary(messages: Iterable[Message]) -> list[str]:
    """Keys of the first replies after the summary. They include the replies that compression kept."""
    later = dropwhile(lambda message: not is_summary(message), messages)
    replies = (message for message in later if message.get("role") == "assistant")
    return list(islice(map(_reply_key, replies), _KEPT_REPLIES))


def goals_of(messages: Iterable[Message]) -> list[str]:
    """Digests of the delegated goals. Each goal becomes a subagent's first prompt, word for word."""
    goals = []
    for message in messages:
        if message.get("tool_calls"):
            for _, tool, arguments in calls_in(message):
                if tool == "delegate_task":
                    given = parse_arguments(arguments)
                    tasks = given["tasks"] if isinstance(given.get("tasks"), list) else []
                    goals += [task.get("goal") for task in (given, *tasks) if isinstance(task, dict)]
    return sorted({digest(goal) for goal in goals if isinstance(goal, str)})


def turn_digests(messages: Iterable[Message]) -> list[str]:
    """For each turn, a digest of the whole conversation up to the end of that turn.

    Tool results are left out, because Hermes shortens and redacts them differently in each copy.
    """
    digests, so_far, is_empty = [], blake2b(digest_size=8), True
    for message in messages:
        role = message.get("role")
        if role not in ("user", "assistant"):
            continue
        if role == "user" and not is_empty:
            digests.append(so_far.hexdigest())
        calls = message.get("tool_calls")
        ids = [call.get("id") for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []
        so_far.update(f"\0{role}{ids}{text_of(message).strip()}".encode(errors="replace"))
        is_empty = False
    return digests if is_empty else [*digests, so_far.hexdigest()]


def prompt_positions(messages: Sequence[Message]) -> list[int]:
    return [index for index, message in enumerate(messages) if message.get("role") == "user"]


def review_position(messages: Sequence[Message], prompts: Sequence[int]) -> int | None:
    """The index of the review prompt, if the last turn is a review. Up to two nudges may follow it."""
    for index in reversed(prompts[-3:]):
        if text_of(messages[index]).startswith(_REVIEW_OPENING):
            return index
        if index and is_answer(messages[index - 1]):
            break
    return None


def review_kind(prompt: Message) -> str | None:
    opening = text_of(prompt)[:80]
    return next((kind for words, kind in _REVIEW_KINDS.items() if words in opening), None)


def is_answer(message: Message) -> bool:
    is_cut_off = message.get("finish_reason") == "length"
    return message.get("role") == "assistant" and not message.get("tool_calls") and not is_cut_off


def steps_of(messages: Iterable[Message], home: Path) -> list[Step]:
    steps: list[Step] = []
    # Some providers give several calls the same id. Their results come in the order of the calls.
    unanswered: dict[str, list[Step]] = {}
    for message in messages:
        role, time = message.get("role"), message.get("timestamp")
        time = time if isinstance(time, int | float) else None
        if role == "user" and not is_summary(message):
            steps.append(Step(digest(text_of(message)), time, None))
        elif role == "tool" and (waiting := unanswered.get(str(message.get("tool_call_id") or ""))):
            _add_result(waiting.pop(0), text_of(message), home)
        elif role == "assistant":
            if steps and not steps[-1].tool and steps[-1].answered_at is None:
                steps[-1] = steps[-1]._replace(answered_at=time)
            asked: dict[str, list[Step]] = {}
            for call_id, name, arguments in calls_in(message):
                tool = safe_tool_name(name)
                # The key leaves out the arguments, because compression shortens them in its copy.
                step = Step(
                    f"{tool} {call_id}", time, describe_call(tool, call_id or None, arguments), arguments
                )
                steps.append(step)
                asked.setdefault(call_id, []).append(step)
            unanswered |= asked
    return steps


def _add_result(step: Step, result: str, home: Path) -> None:
    assert step.tool
    tool = step.tool[TOOL_NAME]
    step.tool.update(describe_result(tool, result))
    step.tool.update(describe_edit(tool, step.arguments, result, ERROR_TYPE in step.tool, home))
    if skill := edited_skill(step.tool):
        step.tool[SKILL_EDITED] = skill


def is_summary(message: Message) -> bool:
    return bool(message.get("_compressed_summary")) or text_of(message).startswith(_SUMMARY_LABELS)


def _reply_key(message: Message) -> str:
    return digest(f"{[call_id for call_id, _, _ in calls_in(message)]}{text_of(message)}")


def calls_in(message: Message) -> Iterator[tuple[str, str, object]]:
    calls = message.get("tool_calls")
    for call in calls if isinstance(calls, list) else ():
        function = call.get("function", call) if isinstance(call, dict) else None
        if isinstance(function, dict) and isinstance(name := function.get("name"), str):
            yield str(call.get("id") or ""), *unwrap_call(name, function.get("arguments"))
