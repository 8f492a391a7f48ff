"""Stored spans as opentelemetry-sdk spans, ready for an exporter.

They are built directly rather than through a TracerProvider: ids and times are already fixed, and a
provider would apply this process's samplers and limits, so that a resend could differ from the original.
"""

from collections.abc import Iterable

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from hermes_tracing.model import names
from hermes_tracing.model.spans import Span

_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_ERROR = Status(StatusCode.ERROR)
_UNSET = Status(StatusCode.UNSET)


class _StoredResource(Resource):
    """The encoder hashes a span's resource for every span, which the SDK does by serialising it."""

    def __hash__(self) -> int:
        return id(self)


def to_sdk(spans: Iterable[Span]) -> list[ReadableSpan]:
    origins: dict[int, tuple[Resource, InstrumentationScope]] = {}
    converted = []
    for span in spans:
        if id(span.source) not in origins:
            scope = InstrumentationScope("hermes_tracing", span.source.version)
            origins[id(span.source)] = _StoredResource(span.source.resource), scope
        resource, scope = origins[id(span.source)]
        converted.append(
            ReadableSpan(
                name=span.name,
                context=_context(span.trace_id, span.span_id),
                parent=_context(span.trace_id, span.parent_span_id) if span.parent_span_id else None,
                resource=resource,
                attributes=span.attributes,
                links=[Link(_context(*link)) for link in span.links],
                kind=SpanKind.CLIENT if span.operation == names.CHAT else SpanKind.INTERNAL,
                status=_ERROR if span.error_type else _UNSET,
                start_time=span.start_ns,
                end_time=span.end_ns,
                instrumentation_scope=scope,
            )
        )
    return converted


def is_sampled(trace_id: str, ratio: float) -> bool:
    """The SDK's own rule, so that we keep the same traces as other services with this ratio."""
    return int(trace_id, 16) & TraceIdRatioBased.TRACE_ID_LIMIT < TraceIdRatioBased.get_bound_for_rate(ratio)


def _context(trace_id: str, span_id: str) -> SpanContext:
    return SpanContext(int(trace_id, 16), int(span_id, 16), is_remote=False, trace_flags=_SAMPLED)
