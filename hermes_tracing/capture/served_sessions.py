"""Find the session that an auxiliary call serves, which may have no turn running.

Hermes writes a title, and judges whether a goal has been met, after the turn and on another thread.
"""

from typing import Any, NamedTuple

from hermes_tracing.capture.arguments import Function, argument
from hermes_tracing.capture.routes import Route
from hermes_tracing.recording.recorder import OpenSpan, current_span, running_step
from hermes_tracing.util.guard import guard
from hermes_tracing.util.recent import Recent


class Served(NamedTuple):
    parent: OpenSpan
    main_route: Route | None
    """Where the session's own calls go."""


# By Hermes's session id.
_sessions: Recent[str, Served] = Recent(1024)


def remember(session_id: str, span: OpenSpan, route: Route) -> None:
    _sessions.put(session_id, Served(OpenSpan.of_session(span.recorder, span.session), route))


def served_now() -> Served | None:
    span = current_span()
    if span is None:
        return None
    known = _sessions.get(span.session.session_id) or _sessions.get(span.session.parent_id or "")
    is_same_home = known and known.parent.recorder is span.recorder
    return Served(span, known.main_route if known and is_same_home else None)


def wrap_title(original: Function) -> Function:
    return _serving(original, lambda *args, **kwargs: argument(args, kwargs, 1, "session_id"))


def wrap_goal_check(original: Function) -> Function:
    return _serving(original, lambda *args, **kwargs: argument(args, kwargs, 0, "self").session_id)


def _serving(original: Function, session_id_of: Function) -> Function:
    def serve(*args: Any, **kwargs: Any) -> Any:
        served = None
        with guard:
            served = _sessions.get(session_id_of(*args, **kwargs))
        token = running_step.set(served.parent if served else None)
        try:
            return original(*args, **kwargs)
        finally:
            running_step.reset(token)

    return serve
