"""How an endpoint answered a request, over either protocol."""

import re
from dataclasses import dataclass
from enum import StrEnum, auto
from urllib.parse import unquote, urlsplit

from hermes_tracing.config.connection import Connection
from hermes_tracing.model.values import clean_text

_MAX_REJECTION_BYTES = 300


class Failure(StrEnum):
    """Why a request failed. The values are saved in the store."""

    UNREACHABLE = auto()
    """The connection failed or timed out."""
    RECEIVER_ERROR = auto()
    """The receiver answered with an error, such as being overloaded."""
    BAD_BATCH = auto()
    """The batch is too large, or holds a span that the receiver does not accept."""
    BROKEN_REQUEST = auto()
    """The receiver failed on this request, or hung up during it. Either side may be the cause."""
    THROTTLED = auto()
    UNAUTHORIZED = auto()
    REDIRECT = auto()
    TLS = auto()
    NOT_OTLP = auto()
    """The address is not that of an OTLP receiver for this signal."""

    @property
    def is_temporary(self) -> bool:
        """Whether the same request may succeed later without a change of settings."""
        return self in (
            Failure.UNREACHABLE,
            Failure.RECEIVER_ERROR,
            Failure.BROKEN_REQUEST,
            Failure.THROTTLED,
        )


@dataclass(frozen=True)
class Answer:
    failure: Failure | None = None
    reason: str = ""
    """For people to read. It never quotes a response or an exception, which may contain credentials."""
    retry_after: float = 0
    rejected: int = 0
    """The number of spans or data points rejected in a partial success."""
    rejection: str = ""
    """The receiver's own words on why. Pass them through ``without_credentials`` before showing them."""

    @property
    def accepted(self) -> bool:
        return self.failure is None


def without_credentials(text: str, connection: Connection) -> str:
    """A receiver's message as one short line, without anything from our headers or URL that it may echo."""
    address = urlsplit(connection.endpoint or "")
    private = " ".join([*connection.headers.values(), address.netloc.rpartition("@")[0], address.query])
    for word in sorted(re.findall(r"[^\s:&=]{4,}", f"{private} {unquote(private)}"), key=len, reverse=True):
        text = text.replace(word, "***")
    return clean_text(" ".join(text.split()), _MAX_REJECTION_BYTES)
