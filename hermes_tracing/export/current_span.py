"""Read and set the current span of OpenTelemetry's API. Only ids are shared: our spans stay our own."""

from collections.abc import Callable

from opentelemetry import context, trace
from opentelemetry.trace import INVALID_SPAN_CONTEXT, NonRecordingSpan, SpanContext, TraceFlags

from hermes_tracing.model.spans import SpanRef, is_sampled


class _OurSpan(NonRecordingSpan):
    def __init__(self, locate: Callable[[], SpanRef], sample_ratio: float) -> None:
        super().__init__(INVALID_SPAN_CONTEXT)
        self._locate, self._sample_ratio = locate, sample_ratio

    def get_span_context(self) -> SpanContext:
        trace_id, span_id = self._locate()
        flags = TraceFlags.SAMPLED if is_sampled(trace_id, self._sample_ratio) else TraceFlags.DEFAULT
        return SpanContext(
            int(trace_id, 16), int(span_id, 16), is_remote=False, trace_flags=TraceFlags(flags)
        )


def make_current(locate: Callable[[], SpanRef], sample_ratio: float) -> Callable[[], object]:
    """Returns a function that undoes it. ``locate`` is called whenever the span's ids are read."""
    outer = context.get_current()
    context.attach(trace.set_span_in_context(_OurSpan(locate, sample_ratio), outer))
    # Not detach(), which logs an error if it is called in a copy of the context.
    return lambda: context.attach(outer)


def programs_span() -> SpanRef | None:
    """The current span, unless it is one of ours."""
    span = trace.get_current_span()
    if isinstance(span, _OurSpan) or not (ids := span.get_span_context()).is_valid:
        return None
    return SpanRef(trace.format_trace_id(ids.trace_id), trace.format_span_id(ids.span_id))
