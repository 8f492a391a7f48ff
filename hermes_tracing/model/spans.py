"""A finished span as plain data. The journal, the store and the exporters all use this form."""

import os
import random
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from hermes_tracing.model import names
from hermes_tracing.model.values import Attributes
from hermes_tracing.version import FIRST_RELEASE

_IDS = re.compile(r"[0-9a-f]{32} [0-9a-f]{16}")
# Our own generator, because a program that seeds the global one would make our ids repeat.
_random = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def new_span_id() -> str:
    return (_random.getrandbits(64) or 1).to_bytes(8).hex()


def new_trace_id() -> str:
    return os.urandom(16).hex()


def are_ids(trace_id: object, span_id: object) -> bool:
    return (
        isinstance(trace_id, str)
        and isinstance(span_id, str)
        and bool(_IDS.fullmatch(f"{trace_id} {span_id}"))
    )


def is_sampled(trace_id: str, ratio: float) -> bool:
    """The SDK's TraceIdRatioBased rule, so every process makes the same choice for a whole trace."""
    return int(trace_id, 16) % 2**64 < round(ratio * 2**64)


class SpanRef(NamedTuple):
    trace_id: str
    span_id: str


class Source(NamedTuple):
    """The resource and plugin version that recorded a span. It is stored so that a resend is identical."""

    resource: Attributes
    version: str

    def resource_for(self, session_type: object) -> Attributes:
        """The resource with ``{type}`` in the service name filled in."""
        name = self.resource.get("service.name")
        # The first release sent the braces as they were, and its spans must be resent unchanged.
        if not isinstance(name, str) or self.version == FIRST_RELEASE:
            return self.resource
        return self.resource | {"service.name": name.replace("{type}", str(session_type))}


@dataclass(slots=True)
class Span:
    trace_id: str
    span_id: str
    parent_span_id: str | None
    name: str
    start_ns: int
    end_ns: int
    attributes: Attributes
    source: Source
    links: list[SpanRef] = field(default_factory=list)

    @property
    def operation(self) -> str:
        return self.name.partition(" ")[0]

    @property
    def session_id(self) -> str:
        return str(self.attributes[names.SESSION_ID])

    @property
    def error_type(self) -> str | None:
        """Set on exactly the spans whose status is ERROR."""
        label = self.attributes.get(names.ERROR_TYPE)
        return None if label is None else str(label)


def error_type_of(error: BaseException) -> str:
    """A low-cardinality label for an exception. Its message may quote a prompt, so it is never used."""
    kind = type(error).__name__
    if isinstance(error, KeyboardInterrupt | InterruptedError) or kind == "CancelledError":
        return names.INTERRUPTED
    status = getattr(error, "status_code", None)
    return str(status) if isinstance(status, int) and 0 < status < 1000 else kind
