"""Work out why a turn began and who asked for it. Hermes tells neither to the agent.

Hermes delivers its own prompts, such as a finished process's output, as user messages. We note each one
where Hermes writes it and recognise it when it arrives, so nothing depends on how Hermes words it.
"""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from hermes_tracing.capture import agents, features, started_work
from hermes_tracing.capture.arguments import Function, argument
from hermes_tracing.model import names
from hermes_tracing.model.causes import UNKNOWN_CAUSE, Cause, Person
from hermes_tracing.model.spans import SpanRef
from hermes_tracing.recording.recorder import OpenSpan
from hermes_tracing.util.guard import guard
from hermes_tracing.util.recent import Recent

# Enough to include the id of a process or delegation. Hosts may rewrite the rest, or put text in front.
_OPENING_CHARACTERS = 200
_MAX_LINKS = 32


class _Prompt(NamedTuple):
    """A prompt that Hermes wrote, and that no turn has received yet."""

    opening: str
    cause: str
    work_id: str | None = None
    """The process or delegation that it reports on."""
    session_id: str | None = None
    """The session that it continues."""


# The length is limited because some prompts are never delivered.
_prompts: deque[_Prompt] = deque(maxlen=256)
# By Hermes's session id.
_last_turns: Recent[str, tuple[SpanRef, Person | None]] = Recent(1024)


class _ChatEvent(NamedTuple):
    is_message: bool
    """False for an event that the gateway made itself, and for a webhook."""
    person: Person | None


# The turn takes the event out of the list, because copies of the context live on into unrelated turns.
_chat_event: ContextVar[list[_ChatEvent] | None] = ContextVar("hermes_tracing.chat_event", default=None)


def cause_of(agent: Any, message: object) -> Cause:
    """Call this once for each turn, as it begins."""
    if features.is_side_question(agent):
        return Cause(names.SIDE_QUESTION)
    if features.is_subagent(agent) or features.is_review(agent):
        return agents.cause_of_start(agent) or UNKNOWN_CAUSE
    waiting = _chat_event.get()
    event = waiting.pop() if waiting else None
    if _prompts and (prompts := _take_prompts(agent.session_id, message, event)):
        return _cause_of_prompts(prompts)
    if cause := agents.cause_of_start(agent):
        return cause
    if event:
        return Cause(names.MESSAGE, event.person) if event.is_message else UNKNOWN_CAUSE
    # A chat's agent is built for whoever spoke first, and then reused for everyone.
    is_shared = getattr(agent, "_gateway_session_key", None)
    person = _person(getattr(agent, "_user_id", None), getattr(agent, "_user_name", None))
    return Cause(names.MESSAGE, None if is_shared else person)


def note_turn(span: OpenSpan, person: Person | None) -> None:
    _last_turns.put(span.session.session_id, (span.ref, person))


def wrap_prepare_message(original: Function) -> Function:
    """The gateway calls this just before each turn of a chat, also for a message that it had queued."""

    async def prepare_message(*args: Any, **kwargs: Any) -> Any:
        with guard:
            event = kwargs["event"]
            source = kwargs.get("source") or event.source
            is_message = not event.internal and source.platform.value != "webhook"
            _chat_event.set([_ChatEvent(is_message, _person(source.user_id, source.user_name))])
        return await original(*args, **kwargs)

    return prepare_message


def wrap_format_notification(original: Function) -> Function:
    def format_notification(*args: Any, **kwargs: Any) -> Any:
        text = original(*args, **kwargs)
        with guard:
            _note_notification(text, argument(args, kwargs, 0, "evt"))
        return text

    return format_notification


def wrap_inject_notification(original: Function) -> Function:
    """The gateway words some notifications itself."""

    async def inject_notification(*args: Any, **kwargs: Any) -> Any:
        with guard:
            _note_notification(argument(args, kwargs, 1, "synth_text"), argument(args, kwargs, 2, "evt"))
        return await original(*args, **kwargs)

    return inject_notification


def wrap_goal_prompt(original: Function) -> Function:
    return _continuing(original, names.GOAL)


def wrap_scheduled_prompt(original: Function) -> Function:
    return _continuing(original, names.SCHEDULE)


def _continuing(original: Function, cause: str) -> Function:
    def write_prompt(self: Any, *args: Any, **kwargs: Any) -> Any:
        text = original(self, *args, **kwargs)
        with guard:
            _note(text, cause, session_id=self.session_id)
        return text

    return write_prompt


def _note_notification(text: object, event: Mapping[str, Any]) -> None:
    if event.get("type") == "async_delegation":
        _note(text, names.DELEGATION_RESULT, event.get("delegation_id"))
    else:
        _note(text, names.PROCESS_NOTIFICATION, event.get("session_id"))


def _note(text: object, cause: str, work_id: str | None = None, session_id: str | None = None) -> None:
    if isinstance(text, str) and (opening := text[:_OPENING_CHARACTERS].strip()):
        _prompts.append(_Prompt(opening, cause, work_id, session_id))


def _take_prompts(session_id: str, message: object, event: _ChatEvent | None) -> list[_Prompt]:
    """The prompts that this message delivers. Hermes may put several notifications into one."""
    text = _text_of(message)
    found = [prompt for prompt in list(_prompts) if prompt.opening in text]
    if event and event.is_message:
        # A person is quoting a notification. The prompts that continue a session do look like messages.
        found = [prompt for prompt in found if prompt.session_id]
    # Two sessions can have the same goal. If neither is ours, compression has since changed our id.
    found = [prompt for prompt in found if prompt.session_id in (None, session_id)] or found[-1:]
    for prompt in found:
        with suppress(ValueError):  # Another turn took it first.
            _prompts.remove(prompt)
    return found


def _cause_of_prompts(prompts: list[_Prompt]) -> Cause:
    cause, session_id = prompts[0].cause, prompts[0].session_id
    if session_id:
        last_turn = _last_turns.get(session_id) if cause == names.GOAL else None
        origins = [last_turn] if last_turn else []
    else:
        origins = list(dict.fromkeys(filter(None, (started_work.origin_of(p.work_id) for p in prompts))))
    senders = {person for _, person in origins}
    links = tuple(link for link, _ in origins[:_MAX_LINKS])
    return Cause(cause, senders.pop() if len(senders) == 1 else None, links)


def _text_of(message: object) -> str:
    if isinstance(message, list):  # text with images
        return "\n".join(str(part.get("text", "")) for part in message if isinstance(part, dict))
    return message if isinstance(message, str) else ""


def _person(user_id: object, name: object) -> Person | None:
    if not isinstance(user_id, str | int) or user_id == "":
        return None
    return Person(str(user_id), name if isinstance(name, str) and name else None)
