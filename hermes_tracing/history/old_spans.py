"""Turns and tool calls as spans. Hermes noted no durations and no tokens per call, so these have none."""

import hashlib
from collections.abc import Iterable

from hermes_tracing.hermes.transcripts import Step
from hermes_tracing.history.activity import in_turns, time_of
from hermes_tracing.model import names
from hermes_tracing.model.lineage import Identity
from hermes_tracing.model.spans import Span
from hermes_tracing.model.values import MAX_NAME_BYTES, Attributes, clean_attributes, clean_text


def spans_of(session: Identity, steps: Iterable[Step]) -> list[Span]:
    """The session's span comes first. A step that has no time of its own takes that of the one before."""
    spans = [session.span()]
    time_ns, turn_id = session.start_ns, session.span_id

    def add(parent_span_id: str, name: str, attributes: Attributes) -> str:
        name = clean_text(name, MAX_NAME_BYTES)
        attributes = clean_attributes(session.shared_attributes | attributes | {names.RECONSTRUCTED: True})
        # The id is a hash of the span's content, so one id can never be sent with two contents.
        content = ascii((session.span_id, len(spans), parent_span_id, name, time_ns, attributes))
        span_id = hashlib.sha256(content.encode()).hexdigest()[:16]
        spans.append(
            Span(
                session.trace_id, span_id, parent_span_id, name, time_ns, time_ns, attributes, session.source
            )
        )
        return span_id

    turn = {
        names.OPERATION: names.TURN,
        names.AGENT_NAME: session.type.value,
        names.CONVERSATION_ID: session.session_id,
    }
    for step in in_turns(steps):
        time_ns = max(time_ns, time_of(step) or 0)
        if step.tool:
            add(turn_id, f"{names.TOOL} {step.tool[names.TOOL_NAME]}", step.tool)
        else:
            turn_id = add(session.span_id, f"{names.TURN} {session.type}", turn)
    return spans
