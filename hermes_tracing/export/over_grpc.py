"""OTLP/gRPC through the official encoder and stub. The exporter class on top of them hides the status."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from hermes_tracing.export.proxies import proxy_for
from hermes_tracing.export.sdk_spans import to_sdk
from hermes_tracing.export.transport import Answer, Outcome
from hermes_tracing.model.spans import Span
from hermes_tracing.settings import Settings
from hermes_tracing.version import __version__

_MISDIRECTED = {"UNAUTHENTICATED", "PERMISSION_DENIED", "UNIMPLEMENTED", "NOT_FOUND"}
_THROTTLED = re.compile(r"\brate|quota|throttl|too many|memory", re.IGNORECASE)


class GrpcTransport:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._channel: grpc.Channel | None = None

    def send(self, spans: Sequence[Span]) -> Answer:
        settings = self._settings
        try:
            channel = self._channel = self._channel or _open_channel(settings)
        except OSError:
            return Answer(Outcome.MISDIRECTED, "a certificate or key file cannot be read")
        try:
            reply = TraceServiceStub(channel).Export(  # type: ignore[no-untyped-call]
                encode_spans(to_sdk(spans)),
                metadata=tuple(
                    (name, value.encode() if name.endswith("-bin") else value)
                    for name, value in settings.headers.items()
                ),
                timeout=settings.timeout,
            )
        except grpc.RpcError as error:
            answer = _read(error)
            if answer.outcome is not Outcome.BAD_BATCH:
                # A channel that has failed waits minutes before it reconnects; a new one does not.
                channel.close()
                self._channel = None
            return answer
        return Answer(Outcome.ACCEPTED, rejected=reply.partial_success.rejected_spans)


@contextmanager
def _quietly() -> Iterator[None]:
    """gRPC prints a line on the user's terminal for each failed handshake, and for each fork during a call.

    It reads this variable once, as it starts. ``os.environ`` is left alone: the host may be copying it.
    """
    if "GRPC_VERBOSITY" in os.environ:
        yield
        return
    os.putenv("GRPC_VERBOSITY", "NONE")
    try:
        yield
    finally:
        os.unsetenv("GRPC_VERBOSITY")


@_quietly()
def _open_channel(settings: Settings) -> grpc.Channel:
    address = urlsplit(settings.endpoint or "")
    target = address.netloc.rpartition("@")[2]
    compression = grpc.Compression.Gzip if settings.compression == "gzip" else grpc.Compression.NoCompression
    options = [
        ("grpc.primary_user_agent", f"hermes-tracing/{__version__}"),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.http_proxy", proxy) if (proxy := proxy_for(settings)) else ("grpc.enable_http_proxy", 0),
    ]
    if address.scheme == "http":
        return grpc.insecure_channel(target, options, compression)
    # As over HTTP, a client certificate without a key file holds its own key.
    paths = (
        settings.certificate,
        settings.client_key or settings.client_certificate,
        settings.client_certificate,
    )
    roots, key, chain = [Path(path).read_bytes() if path else None for path in paths]
    return grpc.secure_channel(target, grpc.ssl_channel_credentials(roots, key, chain), options, compression)


def _read(error: grpc.RpcError) -> Answer:
    code = error.code().name
    reason = f"gRPC {code}"
    delay = _retry_delay(error)
    # RESOURCE_EXHAUSTED is gRPC's 413 and its 429 too, and not every rate limiter names a delay.
    is_throttled = delay is not None or _THROTTLED.search(error.details() or "")
    if code == "INVALID_ARGUMENT" or (code == "RESOURCE_EXHAUSTED" and not is_throttled):
        return Answer(Outcome.BAD_BATCH, reason)
    if code in _MISDIRECTED:
        return Answer(Outcome.MISDIRECTED, reason)
    return Answer(Outcome.UNAVAILABLE, reason, delay or 0)


def _retry_delay(error: grpc.RpcError) -> float | None:
    metadata: Any = error.trailing_metadata() or ()
    for key, value in metadata:
        info = RetryInfo()
        try:
            if key == "google.rpc.retryinfo-bin":
                info.ParseFromString(value)
            elif key != "grpc-status-details-bin" or not any(
                detail.Unpack(info) for detail in Status.FromString(value).details
            ):
                continue
        except DecodeError:
            continue
        return float(info.retry_delay.seconds + info.retry_delay.nanos / 1e9)
    return None
