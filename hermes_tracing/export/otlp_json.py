"""Spans as OTLP JSON: https://opentelemetry.io/docs/specs/otlp/#json-protobuf-encoding."""

import base64
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from hermes_tracing.export.sdk_spans import to_sdk
from hermes_tracing.model.spans import Span

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def encode_json(batches: Iterable[Sequence[Span]]) -> Iterator[bytes]:
    """One document, a batch at a time. It is a single line, so readers of JSON Lines take it too."""
    yield b'{"resourceSpans":['
    separator = b""
    for batch in batches:
        for resource_spans in encode_spans(to_sdk(batch)).resource_spans:
            group = MessageToDict(resource_spans, use_integers_for_enums=True)
            for scope in group["scopeSpans"]:
                for span in scope["spans"]:
                    for holder in (span, *span.get("links", ())):
                        _ids_to_hex(holder)
            yield separator + _encode(group).encode()
            separator = b","
    yield b"]}\n"


def _ids_to_hex(holder: dict[str, Any]) -> None:
    """OTLP departs from protobuf's JSON here, which has base64."""
    for key in ("traceId", "spanId", "parentSpanId"):
        if key in holder:
            holder[key] = base64.b64decode(holder[key]).hex()
