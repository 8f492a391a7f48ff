"""A session's turns, with the model calls and tool calls in each."""

from collections import defaultdict
from typing import NamedTuple

from hermes_tracing.catalog.actions import recorded_steps
from hermes_tracing.catalog.catalog import Catalog
from hermes_tracing.catalog.sessions import Session
from hermes_tracing.model import names
from hermes_tracing.model.values import Attributes
from hermes_tracing.store.span_rows import spans_of_session
from hermes_tracing.util import clock


class Call(NamedTuple):
    name: str
    depth: int
    start_ns: int | None
    duration_ns: int | None
    """``None`` for what was reconstructed."""
    attributes: Attributes


def calls_of(catalog: Catalog, session: Session) -> list[Call]:
    traced = _traced(catalog, session)
    if traced and not session.is_reconstructed:
        return traced
    # Without spans, the transcript tells. Of a session that was resumed, it tells the part before them.
    cutoff = traced[0].start_ns if traced else None
    calls: list[Call] = []
    for step in recorded_steps(catalog, session):
        time_ns = int(step.time * clock.SECOND) if step.time and 0 < step.time < 9e9 else None
        if cutoff and (time_ns is None or time_ns >= cutoff):
            break
        if step.tool is None or not calls:
            calls.append(Call(f"{names.TURN} {session.type}", 0, time_ns, None, {}))
        if step.tool:
            calls.append(Call(f"{names.TOOL} {step.tool[names.TOOL_NAME]}", 1, time_ns, None, step.tool))
    return calls + traced


def _traced(catalog: Catalog, session: Session) -> list[Call]:
    spans = [
        span
        for span in spans_of_session(catalog.store, session.id)
        if span.operation != names.SESSION and names.RECONSTRUCTED not in span.attributes
    ]
    ids = {span.span_id for span in spans}
    children = defaultdict(list)
    for span in spans:
        # A turn that is still running has no span yet, but its finished calls have.
        children[span.parent_span_id if span.parent_span_id in ids else None].append(span)
    calls = []
    stack = [(span, 0) for span in reversed(children[None])]
    while stack:
        span, depth = stack.pop()
        calls.append(Call(span.name, depth, span.start_ns, span.end_ns - span.start_ns, span.attributes))
        stack += [(child, depth + 1) for child in reversed(children[span.span_id])]
    return calls
