"""Work out which session an agent object belongs to, from how it was built and never from its prompts.

State is kept per object rather than per id. Several objects can share an id (gateway, resume, reviews), and
one object can go through several ids (compression, /new, /branch).
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from weakref import finalize

from hermes_tracing.capture import callers, features, hosts, shared_context
from hermes_tracing.capture.arguments import argument
from hermes_tracing.hermes.home import profile_name
from hermes_tracing.hermes.ids import cron_job_of
from hermes_tracing.model import names
from hermes_tracing.model.causes import UNKNOWN_CAUSE, Cause, Person
from hermes_tracing.model.handoff import Handoff
from hermes_tracing.model.lineage import Identity, RemoteParent, SessionType
from hermes_tracing.model.spans import SpanRef
from hermes_tracing.recording.per_home import home_of, recorders
from hermes_tracing.recording.recorder import Recorder, current_person, current_span, running_turn
from hermes_tracing.store.creators import Created
from hermes_tracing.util.guard import guard

_TYPE_BY_PLATFORM = {"cron": SessionType.CRON, "curator": SessionType.REVIEW_AGENT}


class TracedSession(NamedTuple):
    """The session that an agent is in, and the recorder of its home."""

    recorder: Recorder
    session: Identity


class Spawn(NamedTuple):
    """What the parent was doing when it started a child. Saved, because the child may run much later."""

    recorder: Recorder
    parent: Identity
    link: SpanRef | None
    person: Person | None
    review_kind: str | None = None


@dataclass(eq=False, repr=False)
class _AgentState:
    first_id: str
    """The id at construction. Hermes later replaces a review's id with its parent's."""
    spawn: Spawn | None = None
    trigger: str | None = None
    background_parent_id: str | None = None
    recorder: Recorder | None = None
    session: Identity | None = None
    hermes_id: str | None = None
    """The agent's ``session_id`` when ``session`` was worked out."""
    adopted_id: str | None = None
    """The last continuation that the agent moved to without having created it."""


# By the address of the agent, because a subclass may define equality or be unhashable.
_states: dict[int, _AgentState] = {}


class _RequestedReview(NamedTuple):
    messages_key: tuple[int, int] | None
    parent_id: str
    spawn: Spawn


# Reviews are built on a new thread, which inherits no context before 0.18, so each request waits here until
# its agent runs. The length is limited because some requests never start a review.
_requested_reviews: deque[_RequestedReview] = deque(maxlen=256)


def wrap_init(original: Callable[..., None]) -> Callable[..., None]:
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        is_background, came_from = False, None
        with guard:
            # Ask before construction, which is slow enough for the user to move to another session.
            is_background, came_from = hosts.background_origin(kwargs.get("session_id"))
        original(self, *args, **kwargs)
        with guard:
            trigger = "background" if is_background else "batch" if hosts.is_batch_worker() else None
            span = current_span()
            spawn = Spawn(span.recorder, span.session, span.ref, current_person()) if span else None
            _keep(self, _AgentState(self.session_id, spawn, trigger, came_from))

    return init


def wrap_spawn_review(original: Callable[..., Any]) -> Callable[..., Any]:
    def spawn_review(self: Any, *args: Any, **kwargs: Any) -> Any:
        with guard:
            _note_review_request(self, args, kwargs)
        return original(self, *args, **kwargs)

    return spawn_review


def identify(agent: Any, history: object = None) -> TracedSession | None:
    """The agent's current session, or ``None`` if its profile is not traced."""
    state = _state_of(agent)
    if state.recorder is None:
        state.spawn = _spawn_of(agent, state, history)
        state.recorder = state.spawn.recorder if state.spawn else recorders.for_home(_home(agent))
    if state.recorder is None:
        return None
    if state.session is None or state.hermes_id != agent.session_id:
        state.session = _session_of(agent, state, state.recorder, history)
        state.hermes_id = agent.session_id
    return TracedSession(state.recorder, state.session)


def cause_of_start(agent: Any) -> Cause | None:
    """Why an agent that no person talks to is running. ``None`` for a conversation."""
    state = _state_of(agent)
    if features.is_subagent(agent) or features.is_review_of_a_session(agent):
        return Cause(names.PARENT, state.spawn.person if state.spawn else None)
    kind = _type_of(agent)
    if kind is SessionType.CRON:
        return Cause(names.SCHEDULE)
    if state.recorder and (handoff := _handoff_to(state, kind, state.recorder)):
        return Cause(names.PARENT, handoff.person)
    is_conversation = kind is SessionType.USER and _trigger_of(agent, state, kind) in (None, "background")
    return None if is_conversation else UNKNOWN_CAUSE


def calling_span(agent: Any, recorder: Recorder) -> SpanRef | None:
    """The span, outside the agent's own family, that is running the agent now."""
    if _state_of(agent).spawn and _type_of(agent) in (SessionType.SUBAGENT, SessionType.REVIEW_AGENT):
        return None
    is_conversation = _type_of(agent) is SessionType.USER
    return shared_context.programs_span(recorder) or (callers.calling_span() if is_conversation else None)


def note_adoption(agent: Any) -> None:
    _state_of(agent).adopted_id = agent.session_id


def has_adopted_its_session(agent: Any) -> bool:
    """Whether the agent's current id is a continuation that some other agent created."""
    return bool(_state_of(agent).adopted_id == agent.session_id)


def _state_of(agent: Any) -> _AgentState:
    return _states.get(id(agent)) or _keep(agent, _AgentState(agent.session_id))


def _keep(agent: Any, state: _AgentState) -> _AgentState:
    finalize(agent, _states.pop, id(agent), None).atexit = False
    _states[id(agent)] = state
    return state


def _note_review_request(agent: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    traced = identify(agent)
    if traced is None:
        return
    recorder, session = traced
    memory = argument(args, kwargs, 1, "review_memory")
    skills = argument(args, kwargs, 2, "review_skills")
    kind = "both" if memory and skills else "memory" if memory else "skills"
    turn = running_turn.get()
    if turn and turn.span.session.session_id == session.session_id:
        spawn = Spawn(recorder, turn.span.session, turn.span.ref, turn.cause.person, kind)
    else:
        spawn = Spawn(recorder, recorder.latest_segment(session), None, None, kind)
    key = _key_of(argument(args, kwargs, 0, "messages_snapshot"))
    _requested_reviews.append(_RequestedReview(key, agent.session_id, spawn))


def _key_of(messages: object) -> tuple[int, int] | None:
    """Recognise a list without keeping it alive. Its address alone could be reused by a later list."""
    return (id(messages), id(messages[-1])) if isinstance(messages, list) and messages else None


def _claim_review_request(parent_id: str | None, history: object) -> Spawn | None:
    """Take the request that passed this very message list, or else the parent's newest request.

    The list differs for a review on another model, which gets a digest, and on 0.22, which copies it.
    """
    key = _key_of(history)
    newest_first = list(_requested_reviews)[::-1]
    for request in sorted(newest_first, key=lambda r: (r.parent_id != parent_id, r.messages_key != key)):
        if request.parent_id == parent_id or (key and request.messages_key == key):
            with suppress(ValueError):  # Another review claimed it first.
                _requested_reviews.remove(request)
                return request.spawn
    return None


def _spawn_of(agent: Any, state: _AgentState, history: object) -> Spawn | None:
    if features.is_review_of_a_session(agent):
        return _claim_review_request(agent._parent_session_id, history)
    # Only a subagent is a child of the running turn. Other agents may just have inherited its context.
    is_child = state.spawn and features.is_subagent(agent)
    return state.spawn if is_child else None


def _home(agent: Any) -> Path:
    # A gateway can serve several homes. logs_dir shows which one the agent was built for.
    sessions = getattr(agent, "logs_dir", None)
    return Path(sessions).parent if sessions else hosts.current_home()


def _session_of(agent: Any, state: _AgentState, recorder: Recorder, history: object) -> Identity:
    kind = _type_of(agent) if state.session is None else None
    session_id = state.first_id if kind is SessionType.REVIEW_AGENT else agent.session_id
    if kind is SessionType.REVIEW_AGENT and session_id == getattr(agent, "_parent_session_id", None):
        # We attached after the review was constructed, so its own id is unknown. Make one up.
        session_id = f"{session_id}_review_{id(agent):x}"
    if known := recorder.find(session_id):
        return known
    is_child = kind in (SessionType.SUBAGENT, SessionType.REVIEW_AGENT)
    kind = kind or _type_of(agent)
    handoff = _handoff_to(state, kind, recorder)
    if not is_child and state.trigger != "background":
        # A session that another agent has just started needs no state.db. Only a resumed one has a history.
        may_defer = not handoff or bool(history)
        if old := _from_history(recorder, session_id, may_defer=may_defer):
            return old

    spawn = state.spawn if is_child else None
    parent_id = getattr(agent, "_parent_session_id", None) if is_child else state.background_parent_id
    parent: Identity | RemoteParent | None = None
    link = None
    if spawn:
        parent, link = spawn.parent, spawn.link
    elif handoff:
        parent, link = handoff.parent, handoff.call
    elif parent_id:
        parent = _parent_by_id(recorder, parent_id, agent)
    trigger = _trigger_of(agent, state, kind)
    job = cron_job_of(session_id) if kind is SessionType.CRON else None
    # A cron run only links to its creator. As a child, it would make one family grow without end.
    if scheduler := callers.creator_of(home_of(recorder), Created.CRON_JOB, job):
        link = scheduler.call
    details = {
        names.PLATFORM: agent.platform or None,
        names.PROFILE: profile_name(home_of(recorder)),
        names.TRIGGER: trigger,
        names.CRON_JOB: job,
        names.SCHEDULED_BY: scheduler.parent.session_id if scheduler else None,
        names.KANBAN_TASK: callers.kanban_task() if trigger == "kanban" else None,
        names.REVIEW_KIND: spawn.review_kind if spawn else None,
    }
    return recorder.publish(
        Identity.new(
            session_id,
            SessionType.SUBAGENT if trigger == "terminal" else kind,
            source=recorder.source,
            parent=parent,
            details=details,
            link=link,
            under=calling_span(agent, recorder),
        )
    )


def _handoff_to(state: _AgentState, kind: SessionType, recorder: Recorder) -> Handoff | None:
    """The tool call in another process that this agent works for."""
    if kind is not SessionType.USER or state.trigger:
        return None
    task = callers.kanban_task()
    return callers.calling_agent() or callers.creator_of(home_of(recorder), Created.KANBAN_TASK, task)


def _type_of(agent: Any) -> SessionType:
    # The platform comes last, because reviews, and subagents before 0.17, inherit their parent's.
    if features.is_review(agent):
        return SessionType.REVIEW_AGENT
    if features.is_subagent(agent):
        return SessionType.SUBAGENT
    return _TYPE_BY_PLATFORM.get(agent.platform, SessionType.USER)


def _trigger_of(agent: Any, state: _AgentState, kind: SessionType) -> str | None:
    if kind is not SessionType.USER:
        return "curator" if agent.platform == "curator" and not state.spawn else None
    return state.trigger or (
        "terminal" if callers.calling_agent() else "kanban" if callers.kanban_task() else None
    )


def _parent_by_id(recorder: Recorder, parent_id: str, child: Any) -> Identity:
    """Find the parent, or create it if it has had no turn yet, as when a chat opens with /background."""
    parent = recorder.find(parent_id) or _from_history(recorder, parent_id)
    if parent is None:
        platform = None if child.platform == "subagent" else child.platform
        details = {names.PLATFORM: platform, names.PROFILE: profile_name(home_of(recorder))}
        parent = recorder.publish(
            Identity.new(parent_id, SessionType.USER, source=recorder.source, details=details)
        )
    return recorder.latest_segment(parent)


def _from_history(recorder: Recorder, session_id: str, *, may_defer: bool = True) -> Identity | None:
    # Imported late to keep Hermes's start-up fast.
    from hermes_tracing.history.settle.adoption import adopt

    return adopt(recorder, home_of(recorder), session_id, may_defer=may_defer)
