"""A turn in progress. Wrappers and hooks find it through a context variable."""

import threading
from typing import Any

from hermes_tracing.capture import features, hosts
from hermes_tracing.capture.agents import TracedSession, identify
from hermes_tracing.capture.chat_span import ChatSpan, provider_name
from hermes_tracing.capture.tool_batch import ToolBatch
from hermes_tracing.model import names
from hermes_tracing.model.lineage import Identity
from hermes_tracing.model.spans import SpanRef
from hermes_tracing.model.values import Attributes
from hermes_tracing.recording.recorder import OpenSpan, running_turn


class Turn:
    def __init__(self, agent: Any, traced: TracedSession) -> None:
        self.agent = agent
        self.traced = traced
        self.model_call: ChatSpan | None = None
        self.tools: ToolBatch | None = None
        self.thread = threading.get_ident()
        self.has_called_model = False
        self.is_closing = False
        """True while Hermes asks for a final answer at the iteration limit."""
        self.error_type: str | None = None
        """Set for a failure that Hermes's result will not show."""
        self.is_review = features.is_review(agent)
        self.captures_content = traced.recorder.settings.capture_content
        self._hermes_id = agent.session_id
        self._span: OpenSpan | None = None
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
    def spawning_span(self) -> SpanRef:
        """The span that a child starting now should link to: the running tool call, or else the turn."""
        call = self.tools.newest_open_span() if self.tools else None
        return (call or self.span).ref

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

    def end(self, attributes: Attributes) -> None:
        self.end_model_call()
        # Read the provider again: at the start, the agent may still have named its last turn's fallback.
        self.span.end(self._provider() | attributes)

    def _open_span(self, session: Identity) -> OpenSpan:
        # A resumed session keeps its own trace, so it can only link to the span in TRACEPARENT.
        caller = hosts.calling_span()
        link = caller if caller and caller.trace_id != session.trace_id else None
        cause = {names.TURN_CAUSE: names.SIDE_QUESTION} if features.is_side_question(self.agent) else {}
        self._span = self.traced.recorder.start_turn(session, self._provider() | cause, link)
        return self._span

    def _provider(self) -> Attributes:
        return {names.PROVIDER: provider_name(getattr(self.agent, "provider", None))}


def current_turn() -> Turn | None:
    turn = running_turn.get()
    return turn if isinstance(turn, Turn) and turn.agent is not None else None


def turn_of(agent: Any) -> Turn | None:
    turn = running_turn.get()
    return turn if isinstance(turn, Turn) and turn.agent is agent else None
