"""Work out which session an agent object is, from structure alone.

State is kept per object, because one id spans several objects (gateway, resume, reviews) and one object
several ids (compression, /new, /branch).
"""

import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from hermes_tracing.capture import features, hosts
from hermes_tracing.capture.arguments import argument
from hermes_tracing.hermes.home import profile_name
from hermes_tracing.model import names
from hermes_tracing.model.lineage import Identity, SessionType
from hermes_tracing.model.spans import SpanRef
from hermes_tracing.recording.per_home import home_of, recorders
from hermes_tracing.recording.recorder import Recorder, running_turn
from hermes_tracing.util.guard import guard

_CRON_ID = re.compile(r"cron_(.+)_\d{8}_\d{6}")
_TYPE_BY_PLATFORM = {"cron": SessionType.CRON, "curator": SessionType.REVIEW_AGENT}


class Spawn(NamedTuple):
    """What a parent was doing as it started a child. The child may run when all that is long over."""

    recorder: Recorder
    parent: Identity
    link: SpanRef | None
    review_kind: str | None = None


@dataclass(eq=False, repr=False)
class AgentState:
    first_id: str
    """As constructed: Hermes then pins the parent's id on a review."""
    spawn: Spawn | None = None
    trigger: str | None = None
    background_parent_id: str | None = None
    recorder: Recorder | None = None
    session: Identity | None = None
    hermes_id: str | None = None
    """What the agent called itself when ``session`` was worked out."""


_states: WeakKeyDictionary[Any, AgentState] = WeakKeyDictionary()

# Reviews are built on a new thread, which inherits no context before 0.18. Each waits here with the
# identity of the message list that it will be given. One that never starts is pushed out in the end.
_awaited_reviews: deque[tuple[int, str, Spawn]] = deque(maxlen=256)


def wrap_init(original: Callable[..., None]) -> Callable[..., None]:
    def init(agent: Any, *args: Any, **kwargs: Any) -> None:
        is_background, came_from = False, None
        with guard:
            # Asked first: construction is slow, and meanwhile the user may move to another session.
            is_background, came_from = hosts.background_origin(kwargs.get("session_id"))
        original(agent, *args, **kwargs)
        with guard:
            trigger = "background" if is_background else "batch" if hosts.is_batch_worker() else None
            turn = running_turn.get()
            spawn = Spawn(turn.span.recorder, turn.span.session, turn.spawning_span) if turn else None
            _states[agent] = AgentState(agent.session_id, spawn, trigger, came_from)

    return init


def wrap_spawn_review(original: Callable[..., Any]) -> Callable[..., Any]:
    def spawn_review(agent: Any, *args: Any, **kwargs: Any) -> Any:
        with guard:
            _await_review(agent, args, kwargs)
        return original(agent, *args, **kwargs)

    return spawn_review


def identify(agent: Any, history: object = None) -> AgentState | None:
    """The agent's state, with its present session. ``None`` if its profile is not traced."""
    state = _states.get(agent) or _states.setdefault(agent, AgentState(agent.session_id))
    if state.recorder is None:
        state.spawn = _spawn_of(agent, state, history)
        state.recorder = state.spawn.recorder if state.spawn else recorders.for_home(_home(agent))
    if state.recorder is None:
        return None
    if state.session is None or state.hermes_id != agent.session_id:
        state.session = _session_of(agent, state, state.recorder)
        state.hermes_id = agent.session_id
    return state


def _await_review(agent: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    state = identify(agent)
    if not (state and state.recorder and state.session):
        return
    memory = argument(args, kwargs, 1, "review_memory")
    skills = argument(args, kwargs, 2, "review_skills")
    kind = "both" if memory and skills else "memory" if memory else "skills"
    turn = running_turn.get()
    if turn and turn.span.session.session_id == state.session.session_id:
        spawn = Spawn(state.recorder, turn.span.session, turn.span.ref, kind)
    else:
        spawn = Spawn(state.recorder, state.recorder.latest_segment(state.session), None, kind)
    _awaited_reviews.append((id(argument(args, kwargs, 0, "messages_snapshot")), agent.session_id, spawn))


def _spawn_of(agent: Any, state: AgentState, history: object) -> Spawn | None:
    parent_id = getattr(agent, "_parent_session_id", None)
    if features.is_review_of_a_session(agent):
        newest_first = list(_awaited_reviews)[::-1]
        # A review on another model gets a digest instead of the list itself.
        for entry in sorted(newest_first, key=lambda entry: (entry[1] != parent_id, entry[0] != id(history))):
            if entry[1] == parent_id or entry[0] == id(history):
                with suppress(ValueError):  # another review was quicker
                    _awaited_reviews.remove(entry)
                    return entry[2]
        return None
    # A copied context may name an agent that merely happened to be running.
    is_child = state.spawn and features.is_subagent(agent)
    return state.spawn if is_child else None


def _home(agent: Any) -> Path:
    # The home can be local to a context, and this is the one that the agent was built in.
    sessions = getattr(agent, "logs_dir", None)
    return Path(sessions).parent if sessions else hosts.current_home()


def _session_of(agent: Any, state: AgentState, recorder: Recorder) -> Identity:
    kind = _type_of(agent) if state.session is None else None
    session_id = state.first_id if kind is SessionType.REVIEW_AGENT else agent.session_id
    if kind is SessionType.REVIEW_AGENT and session_id == getattr(agent, "_parent_session_id", None):
        # We were not there for its construction, so its own id is lost.
        session_id = f"{session_id}_review_{id(agent):x}"
    if known := recorder.find(session_id):
        return known
    is_child = kind in (SessionType.SUBAGENT, SessionType.REVIEW_AGENT)
    if not is_child and state.trigger != "background" and (old := _adopt(recorder, session_id)):
        return old

    kind = kind or _type_of(agent)
    spawn = state.spawn if is_child else None
    parent_id = getattr(agent, "_parent_session_id", None) if is_child else state.background_parent_id
    parent = spawn.parent if spawn else _parent_by_id(recorder, parent_id, agent) if parent_id else None
    cron_id = _CRON_ID.fullmatch(session_id) if kind is SessionType.CRON else None
    details = {
        names.PLATFORM: agent.platform or None,
        names.PROFILE: profile_name(home_of(recorder)),
        names.TRIGGER: _trigger_of(agent, state, kind),
        names.CRON_JOB: cron_id[1] if cron_id else None,
        names.REVIEW_KIND: spawn.review_kind if spawn else None,
    }
    return recorder.publish(
        Identity.new(
            session_id,
            kind,
            source=recorder.source,
            parent=parent,
            details=details,
            link=spawn.link if spawn else None,
            under=hosts.calling_span(),
        )
    )


def _type_of(agent: Any) -> SessionType:
    # The platform comes last, because reviews, and subagents before 0.17, inherit their parent's.
    if features.is_review(agent):
        return SessionType.REVIEW_AGENT
    if features.is_subagent(agent):
        return SessionType.SUBAGENT
    return _TYPE_BY_PLATFORM.get(agent.platform, SessionType.USER)


def _trigger_of(agent: Any, state: AgentState, kind: SessionType) -> str | None:
    if kind is not SessionType.USER:
        return "curator" if agent.platform == "curator" and not state.spawn else None
    return state.trigger or ("kanban" if hosts.is_kanban_worker() else None)


def _parent_by_id(recorder: Recorder, parent_id: str, child: Any) -> Identity:
    """A parent that has had no traced turn, such as a conversation that opens with /background."""
    parent = recorder.find(parent_id) or _adopt(recorder, parent_id)
    if parent is None:
        platform = None if child.platform == "subagent" else child.platform
        details = {names.PLATFORM: platform, names.PROFILE: profile_name(home_of(recorder))}
        parent = recorder.publish(
            Identity.new(parent_id, SessionType.USER, source=recorder.source, details=details)
        )
    return recorder.latest_segment(parent)


def _adopt(recorder: Recorder, session_id: str) -> Identity | None:
    # Kept out of Hermes's start-up.
    from hermes_tracing.history.adoption import adopt

    return adopt(recorder, home_of(recorder), session_id)
