"""Read and set the current span of OpenTelemetry's API. Only ids are shared: our spans stay our own."""

from collections.abc import Callable

from opentelemetry import context, trace
from opentelemetry.trace import INVALID_SPAN_CONTEXT, NonRecordingSpan, SpanContext, TraceFlags, TraceState

from hermes_tracing.model.spans import SpanRef, TraceContext


class _OurSpan(NonRecordingSpan):
    def __init__(self, locate: Callable[[], SpanRef], context_of: Callable[[str], TraceContext]) -> None:
        super().__init__(INVALID_SPAN_CONTEXT)
        self._locate, self._context_of = locate, context_of

    def get_span_context(self) -> SpanContext:
        trace_id, span_id = self._locate()
        is_sampled, state = self._context_of(trace_id)
        trace_state = TraceState.from_header([state]) if state else None
        return SpanContext(int(trace_id, 16), int(span_id, 16), False, TraceFlags(is_sampled), trace_state)


def make_current(
    locate: Callable[[], SpanRef], context_of: Callable[[str], TraceContext]
) -> Callable[[], object]:
    """Returns a function that undoes it. ``locate`` is called whenever the span's ids are read."""
    outer = context.get_current()
    context.attach(trace.set_span_in_context(_OurSpan(locate, context_of), outer))
    # Not detach(), which logs an error if it is called in a copy of the context.
    return lambda: context.attach(outer)


def programs_span() -> tuple[SpanRef, TraceContext] | None:
    """The current span, unless it is one of ours."""
    span = trace.get_current_span()
    if isinstance(span, _OurSpan) or not (ids := span.get_span_context()).is_valid:
        return None
    ref = SpanRef(trace.format_trace_id(ids.trace_id), trace.format_span_id(ids.span_id))
    return ref, TraceContext(ids.trace_flags.sampled, ids.trace_state.to_header() or None)
