"""OTLP over HTTP and gRPC.

Both follow https://opentelemetry.io/docs/specs/otlp/, except that a failure never discards spans.
"""

from typing import TYPE_CHECKING, Protocol

from hermes_tracing.config.connection import GRPC, Connection
from hermes_tracing.export.transports.answers import Answer

if TYPE_CHECKING:
    from google.protobuf.message import Message


class Transport(Protocol):
    def send(self, request: "Message") -> Answer:
        """Make one attempt. Returns within the timeout, and does not raise whatever the endpoint does."""


def open_transport(connection: Connection) -> Transport:
    """This imports OpenTelemetry, so check ``missing_packages`` first."""
    if connection.protocol == GRPC:
        from hermes_tracing.export.transports.over_grpc import GrpcTransport

        return GrpcTransport(connection)
    from hermes_tracing.export.transports.over_http import HttpTransport

    return HttpTransport(connection)
