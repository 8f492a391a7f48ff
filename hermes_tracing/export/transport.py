"""One attempt to send one batch, and what came of it.

The rules are those of https://opentelemetry.io/docs/specs/otlp/, except that nothing is ever dropped.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from hermes_tracing.model.spans import Span
from hermes_tracing.settings import GRPC, Settings


class Outcome(Enum):
    ACCEPTED = auto()
    UNAVAILABLE = auto()
    """Down, slow or overloaded: it should pass by itself."""
    MISDIRECTED = auto()
    """The wrong address or credentials: it passes when someone mends the settings."""
    BAD_BATCH = auto()
    """Something in this batch is unacceptable, or it is too large."""


@dataclass(frozen=True)
class Answer:
    outcome: Outcome
    reason: str = ""
    """In our words. Bodies and exception messages may echo credentials, so they are never quoted."""
    retry_after: float = 0
    rejected: int = 0
    """How many spans a partial success turned down."""


class Transport(Protocol):
    def send(self, spans: Sequence[Span]) -> Answer:
        """Answers within the configured timeout, and does not raise for anything the endpoint does."""


def open_transport(settings: Settings) -> Transport:
    if settings.protocol == GRPC:
        from hermes_tracing.export.over_grpc import GrpcTransport

        return GrpcTransport(settings)
    from hermes_tracing.export.over_http import HttpTransport

    return HttpTransport(settings)
