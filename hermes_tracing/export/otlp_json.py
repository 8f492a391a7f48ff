"""Spans as OTLP JSON: https://opentelemetry.io/docs/specs/otlp/#json-protobuf-encoding."""

import base64
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from google.protobuf.json_format import MessageToDict

from hermes_tracing.export.sdk_spans import encode
from hermes_tracing.model.spans import Span
from hermes_tracing.settings import Settings

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def encode_json(batches: Iterable[Sequence[Span]], settings: Settings) -> Iterator[bytes]:
    """Yield one JSON document in pieces. It is a single line, so it is also valid JSON Lines."""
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
