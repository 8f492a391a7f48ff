"""Remember who typed a chat command, such as /btw, /refine or /goal, for the work that it starts."""

from contextvars import ContextVar
from typing import Any

from hermes_tracing.capture.patching import Call, Observation, Patch, bound
from hermes_tracing.model.causes import Person
from hermes_tracing.recording.recorder import running_turn
from hermes_tracing.util.recent import Recent

_commander: ContextVar[Person | None] = ContextVar("hermes_tracing.commander", default=None)
# By the time at which the goal was set, which stays the same when compression moves it to a new session.
_goal_owners: Recent[object, Person] = Recent(1024)


def asker() -> Person | None:
    """The person of the running turn, or else the one whose command the gateway is carrying out."""
    turn = running_turn.get()
    return turn.cause.person if turn else _commander.get()


def owner_of_goal(manager: Any) -> Person | None:
    """Others in the chat may speak while a goal is pursued, so the last speaker need not be its owner."""
    return _goal_owners.get(_goal_key(manager))


def person_of(user_id: object, name: object) -> Person | None:
    if not isinstance(user_id, str | int) or user_id == "":
        return None
    return Person(str(user_id), name if isinstance(name, str) and name else None)


def _goal_key(manager: Any) -> object:
    return getattr(manager.state, "created_at", None)


def _observe_message(call: Call) -> Observation:
    event = call.argument(1, "event")
    is_command = event.source and event.text and not event.internal and event.is_command()
    with bound(_commander, person_of(event.source.user_id, event.source.user_name) if is_command else None):
        yield


def _observe_new_goal(call: Call) -> Observation:
    yield
    if not call.error and (person := asker()) and (key := _goal_key(call.instance)):
        _goal_owners.put(key, person)


PATCHES = (
    Patch("gateway.run", "GatewayRunner._handle_message", _observe_message, "the sender of a chat command"),
    Patch("hermes_cli.goals", "GoalManager.set", _observe_new_goal, "the person who set a goal"),
)
