"""Encode stored spans as an OTLP request, with OpenTelemetry's own encoder.

The SDK spans are built directly, without a TracerProvider. A provider would apply this process's samplers
and limits, so a span that is sent again could differ from the original.
"""

import base64
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from typing import Any

from hermes_tracing.config.settings import ATTRIBUTE_LIMIT, Settings
from hermes_tracing.model.spans import Span

# Importing the SDK fails while this variable is malformed, although the limit does not apply to our spans.
if (_limit := os.environ.get(ATTRIBUTE_LIMIT, "")) and not _limit.strip().isdecimal():
    # Emptied rather than removed, because removing it would break a thread that is copying the environment.
    os.environ[ATTRIBUTE_LIMIT] = ""
    try:
        import_module("opentelemetry.sdk.trace")
    finally:
        os.environ[ATTRIBUTE_LIMIT] = _limit

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from hermes_tracing.export.outgoing import outgoing_attributes
from hermes_tracing.model import names

_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_ERROR = Status(StatusCode.ERROR)
_UNSET = Status(StatusCode.UNSET)
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class _StoredResource(Resource):
    """Hashes by identity. The encoder hashes the resource of every span, and the SDK's hash is slow."""

    def __hash__(self) -> int:
        return id(self)


def encode(spans: Iterable[Span], settings: Settings) -> ExportTraceServiceRequest:
    origins: dict[tuple[int, object], tuple[Resource, InstrumentationScope]] = {}
    converted = []
    for span in spans:
        session_type = span.attributes.get(names.SESSION_TYPE)
        if (key := (id(span.source), session_type)) not in origins:
            scope = InstrumentationScope("hermes_tracing", span.source.version)
            origins[key] = _StoredResource(span.source.resource_for(session_type)), scope
        resource, scope = origins[key]
        converted.append(
            ReadableSpan(
                name=span.name,
                context=_context(span.trace_id, span.span_id),
                parent=_context(span.trace_id, span.parent_span_id) if span.parent_span_id else None,
                resource=resource,
                attributes=outgoing_attributes(span, settings),
                links=[Link(_context(*link)) for link in span.links],
                kind=SpanKind.CLIENT if span.operation == names.CHAT else SpanKind.INTERNAL,
                status=_ERROR if span.error_type else _UNSET,
                start_time=span.start_ns,
                end_time=span.end_ns,
                instrumentation_scope=scope,
            )
        )
    return encode_spans(converted)


def _context(trace_id: str, span_id: str) -> SpanContext:
    return SpanContext(int(trace_id, 16), int(span_id, 16), is_remote=False, trace_flags=_SAMPLED)


def encode_json(batches: Iterable[Sequence[Span]], settings: Settings) -> Iterator[bytes]:
    """Yield one JSON document in pieces. It is a single line, so it is also valid JSON Lines.

    See https://opentelemetry.io/docs/specs/otlp/#json-protobuf-encoding.
    """
    from google.protobuf.json_format import MessageToDict

    yield b'{"resourceSpans":['
    separator = b""
    for batch in batches:
        for resource_spans in encode(batch, settings).resource_spans:
            group = MessageToDict(resource_spans, use_integers_for_enums=True)
            for scope in group["scopeSpans"]:
                for span in scope["spans"]:
                    for holder in (span, *span.get("links", ())):
                        _ids_to_hex(holder)
            yield separator + _to_json(group).encode()
            separator = b","
    yield b"]}\n"


def _ids_to_hex(holder: dict[str, Any]) -> None:
    """OTLP writes ids in hex, whereas protobuf's JSON uses base64."""
    for key in ("traceId", "spanId", "parentSpanId"):
        if key in holder:
            holder[key] = base64.b64decode(holder[key]).hex()
