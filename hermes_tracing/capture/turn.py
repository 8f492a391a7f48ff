"""A turn in progress. Wrappers and hooks find it through a context variable."""

import threading
from collections.abc import Collection
from typing import Any

from hermes_tracing.capture import causes, features, rejected_calls, served_sessions
from hermes_tracing.capture.agents import TracedSession, calling_span, identify
from hermes_tracing.capture.chat_span import ChatSpan
from hermes_tracing.capture.routes import provider_name, route_of
from hermes_tracing.capture.tool_batch import ToolBatch
from hermes_tracing.model import names
from hermes_tracing.model.causes import Cause
from hermes_tracing.model.lineage import Identity, SessionType
from hermes_tracing.model.spans import SpanRef
from hermes_tracing.model.values import Attributes
from hermes_tracing.recording.recorder import OpenSpan, running_turn
from hermes_tracing.util.guard import guard

# By the address of the agent, which need not be hashable.
_turns: dict[int, "Turn"] = {}


class Turn:
    def __init__(self, agent: Any, traced: TracedSession, cause: Cause) -> None:
        self.agent = agent
        self.traced = traced
        self.cause = cause
        self.model_call: ChatSpan | None = None
        self.tools: ToolBatch | None = None
        self.approvals: dict[str, OpenSpan] = {}
        """The open ``approval`` spans, by the id of the span that waits."""
        self.unanswered_reply: object = None
        """The model's last reply, until Hermes runs the tools that it asks for."""
        self.has_unknown_tool = False
        self.is_compacted = traced.session.type is SessionType.COMPRESSION_SPLIT
        self.thread = threading.get_ident()
        self.has_called_model = False
        self.is_closing = False
        """True while Hermes asks for a final answer at the iteration limit."""
        self.error_type: str | None = None
        """Set for a failure that Hermes's result will not show."""
        self.is_review = features.is_review(agent)
        self.captures_content = traced.recorder.settings.capture_content
        self._caller = calling_span(agent, traced.recorder)
        self._hermes_id = agent.session_id
        self._span: OpenSpan | None = None
        # A stream's thread may report a retry just as the agent's thread gives up on the call.
        self._retry_mutex = threading.RLock()
        _turns[id(agent)] = self
        # A span cannot be moved to another session, so wait while Hermes may still change the agent's id.
        if not features.may_adopt_continuation(agent):
            self.start()

    def start(self) -> OpenSpan:
        """Start the turn's span under the agent's current session, unless it has already started."""
        if self._span:
            return self._span
        self.refresh_session()
        return self._open_span(self.traced.recorder.segment_for_turn(self.traced.session))

    @property
    def span(self) -> OpenSpan:
        return self._span or self.start()

    @property
    def innermost_span(self) -> OpenSpan:
        tools = self.tools
        return (tools.newest_open_span() if tools else None) or self.span

    def locate(self) -> SpanRef:
        """Where the turn is now, for other tracers. Asking must not start the span before its time."""
        return self.innermost_span.ref if self._span else self.traced.session.ref

    def refresh_session(self) -> bool:
        """Update ``traced`` if the agent's id has changed, and return whether it had."""
        if self.agent.session_id == self._hermes_id or not (traced := identify(self.agent)):
            return False
        self.traced, self._hermes_id = traced, self.agent.session_id
        return True

    def follow_session(self) -> None:
        """If the agent's id has changed in mid-turn, end this span and open one under the new session."""
        if self._span and self.refresh_session():
            self.end({})
            self._open_span(self.traced.recorder.latest_segment(self.traced.session))

    def end_model_call(self) -> None:
        call, self.model_call = self.model_call, None
        if call:
            call.end()

    def fail_model_call(self, error_type: str) -> None:
        with self._retry_mutex:
            if self.model_call:
                self.model_call.note_failure(error_type)
            self.end_model_call()

    def retry_model_call(self, error_type: str) -> None:
        with self._retry_mutex:
            if self.model_call and self.model_call.replied_ns is None:
                self.model_call = self.model_call.retried(error_type)

    def record_rejected_calls(self, accepted_ids: Collection[str] = ()) -> None:
        reply, self.unanswered_reply, self.has_unknown_tool = self.unanswered_reply, None, False
        if reply is not None:
            with guard:
                rejected_calls.record(self.span, self.agent, reply, accepted_ids)

    def release_agent(self) -> None:
        """Copies of the context outlive the turn on pool threads, and must not keep the agent alive."""
        if _turns.get(id(self.agent)) is self:
            _turns.pop(id(self.agent), None)
        self.agent = None

    def end(self, attributes: Attributes) -> None:
        self.end_model_call()
        self.record_rejected_calls()
        # Read the provider again: at the start, the agent may still have named its last turn's fallback.
        self.span.end(self._provider() | attributes)

    def _open_span(self, session: Identity) -> OpenSpan:
        self._span = self.traced.recorder.start_turn(session, self._provider(), self.cause, self._caller)
        if not features.borrows_its_session(self.agent):
            with guard:
                causes.note_turn(self._span, self.cause.person)
                served_sessions.remember(session.session_id, self._span, route_of(self.agent))
        return self._span

    def _provider(self) -> Attributes:
        return {names.PROVIDER: provider_name(getattr(self.agent, "provider", None))}


def current_turn() -> Turn | None:
    turn = running_turn.get()
    return turn if isinstance(turn, Turn) and turn.agent is not None else None


def turn_by_agent(agent: Any) -> Turn | None:
    """For the threads that Hermes starts without a copy of the context."""
    return _turns.get(id(agent))


def turn_of(agent: Any) -> Turn | None:
    turn = running_turn.get()
    return turn if isinstance(turn, Turn) and turn.agent is agent else None
