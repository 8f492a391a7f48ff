"""A turn in progress, which the wrappers and hooks find through the context."""

import threading
from typing import TYPE_CHECKING, Any

from hermes_tracing.capture import features, hosts
from hermes_tracing.capture.agents import AgentState, identify
from hermes_tracing.model import names
from hermes_tracing.model.lineage import Identity
from hermes_tracing.model.spans import SpanRef
from hermes_tracing.model.values import Attributes
from hermes_tracing.recording.recorder import OpenSpan, Recorder, running_turn

if TYPE_CHECKING:
    from hermes_tracing.capture.model_calls import ModelCall
    from hermes_tracing.capture.tool_calls import ToolBatch

# Hermes's names for providers, where the GenAI conventions have another.
_PROVIDERS = {
    "azure-foundry": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "openai-api": "openai",
    "openai-codex": "openai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
    "xai-oauth": "x_ai",
}


class Turn:
    def __init__(self, agent: Any, state: AgentState, recorder: Recorder, session: Identity) -> None:
        self.agent = agent
        self.state = state
        self.recorder = recorder
        self.model_call: ModelCall | None = None
        self.tools: ToolBatch | None = None
        self.thread = threading.get_ident()
        # Parallel tool calls end on their own threads.
        self.mutex = threading.RLock()
        self.has_called_model = False
        self.error_type: str | None = None
        """A failure that Hermes's result will not show."""
        self.is_review = features.is_review(agent)
        self.captures_content = recorder.settings.capture_content
        self._begin(recorder.segment_for_turn(session))

    def _begin(self, session: Identity) -> None:
        self._hermes_id = self.agent.session_id
        # A resumed session keeps its trace, so all that a caller's span can get is a link.
        caller = hosts.calling_span()
        link = caller if caller and caller.trace_id != session.trace_id else None
        self.span: OpenSpan = self.recorder.start_turn(session, self._provider(), link)

    def _provider(self) -> Attributes:
        return {names.PROVIDER: provider_name(getattr(self.agent, "provider", None))}

    @property
    def spawning_span(self) -> SpanRef:
        call = self.tools.newest_open_span() if self.tools else None
        return (call or self.span).ref

    def follow_session(self) -> None:
        """If the agent's id has changed in mid-turn, end this span and go on under the new session."""
        if self.agent.session_id != self._hermes_id and identify(self.agent) and self.state.session:
            self.end({})
            self._begin(self.recorder.latest_segment(self.state.session))

    def settle_model_call(self) -> None:
        call, self.model_call = self.model_call, None
        if call:
            call.end()

    def end(self, attributes: Attributes) -> None:
        self.settle_model_call()
        # As a turn begins, the agent may still name the fallback that its last turn ended on.
        self.span.end(self._provider() | attributes)


def provider_name(provider: str | None) -> str:
    return _PROVIDERS.get(provider, provider) if provider else "unknown"


def current_turn() -> Turn | None:
    turn = running_turn.get()
    return turn if isinstance(turn, Turn) and turn.agent is not None else None


def turn_of(agent: Any) -> Turn | None:
    turn = running_turn.get()
    return turn if isinstance(turn, Turn) and turn.agent is agent else None
