"""What the HTTP and gRPC transports have in common.

They follow https://opentelemetry.io/docs/specs/otlp/, except that a failure never discards spans.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Protocol

from hermes_tracing.model.spans import Span


class Failure(StrEnum):
    """Why a request failed. The values are saved in the store."""

    UNREACHABLE = auto()
    """The connection failed or timed out."""
    RECEIVER_ERROR = auto()
    """The receiver answered with an error, such as being overloaded."""
    BAD_BATCH = auto()
    """The batch is too large, or holds a span that the receiver does not accept."""
    UNAUTHORIZED = auto()
    REDIRECT = auto()
    TLS = auto()
    NOT_OTLP = auto()
    """The address is not that of an OTLP receiver for traces."""

    @property
    def is_temporary(self) -> bool:
        """Whether the same request may succeed later without a change of settings."""
        return self in (Failure.UNREACHABLE, Failure.RECEIVER_ERROR)


@dataclass(frozen=True)
class Answer:
    failure: Failure | None = None
    reason: str = ""
    """For people to read. It never quotes a response or an exception, which may contain credentials."""
    retry_after: float = 0
    rejected: int = 0
    """The number of spans rejected in a partial success."""

    @property
    def accepted(self) -> bool:
        return self.failure is None


class Transport(Protocol):
    def send(self, spans: Sequence[Span]) -> Answer:
        """Make one attempt. Returns within the timeout, and does not raise whatever the endpoint does."""
