"""Who a session is, who started it, and where that puts it in a trace."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple, Self

from hermes_tracing.model import names
from hermes_tracing.model.spans import (
    PARENT_SAMPLED,
    TRACE_STATE,
    Source,
    Span,
    SpanRef,
    new_span_id,
    new_trace_id,
)
from hermes_tracing.model.values import Attributes, clean_attributes, clean_text
from hermes_tracing.quirks import quirks_of
from hermes_tracing.util import clock

RECORD_VERSION = 1
TRACE_LIFETIME_NS = clock.DAY

_INHERITED_BY_CHILDREN = (names.PLATFORM, names.PROFILE, names.CRON_JOB)
_INHERITED_BY_SPLITS = (*_INHERITED_BY_CHILDREN, names.TRIGGER, names.REVIEW_KIND, names.KANBAN_TASK)


class SessionType(StrEnum):
    USER = "user"
    CRON = "cron"
    SUBAGENT = "subagent"
    REVIEW_AGENT = "review_agent"
    COMPRESSION_SPLIT = "compression_split"


class Provenance(StrEnum):
    """How we know a session's lineage."""

    TRACED = "traced"
    SETTLED = "settled"
    """Inferred, and made final when the session was first resumed, stamped or exported."""
    INFERRED = "inferred"
    """From Hermes's records as they are now. It may change when they do."""


UNKNOWN = "unknown"
EVIDENCE = {
    Provenance.TRACED: "traced live",
    Provenance.SETTLED: "inferred from Hermes's records when it was first resumed, stamped or exported",
}


class Lineage(NamedTuple):
    """What kind of session this is, who started it, and how we know."""

    type: SessionType | None
    """``None`` unless both the type and the parent are known."""
    parent_id: str | None
    evidence: str
    """For people: why it has this type, or why the type is unknown."""
    trigger: str | None = None
    candidates: tuple[SessionType, ...] = ()
    """If the type is unknown, the types that it may be."""
    provenance: Provenance = Provenance.INFERRED
    root_id: str = ""
    """Empty until it is inherited from the parent, like ``origin``."""
    origin: SessionType | None = None

    @property
    def type_name(self) -> str:
        return self.type.value if self.type else UNKNOWN

    @property
    def origin_name(self) -> str:
        return self.origin.value if self.origin else UNKNOWN

    @property
    def is_reconstructed(self) -> bool:
        """It comes from Hermes's records. Later turns of the session may have been traced."""
        return self.provenance is not Provenance.TRACED

    def agrees_with(self, other: "Lineage") -> bool:
        return (self.type, self.parent_id) == (other.type, other.parent_id)


class NewerFormatError(Exception):
    """Something on disk was written by a later release, so we leave it alone."""


class Heritage(NamedTuple):
    """What a session hands down. ``Heritage(root_id)`` stands in for a parent that is absent or lost."""

    root_id: str
    origin: SessionType | None = None
    details: Mapping[str, Any] = {}

    def for_child(self, type: SessionType | None, details: Attributes) -> "Heritage":
        """``details`` are the child's own. A split is its parent continued, and so inherits more."""
        is_split = type is SessionType.COMPRESSION_SPLIT
        keys = _INHERITED_BY_SPLITS if is_split else _INHERITED_BY_CHILDREN
        inherited = {key: self.details[key] for key in keys if self.details.get(key) is not None}
        return Heritage(self.root_id, self.origin if is_split else type, details | inherited)


class RemoteParent(NamedTuple):
    """As much of an ``Identity`` as a child in another process needs."""

    session_id: str
    root_id: str
    ref: SpanRef
    trace_start_ns: int
    details: Attributes


@dataclass(frozen=True)
class Identity:
    """A session's lineage and its place in a trace: all that its span says.

    It never changes once it is published. The fields are those of the format on disk.
    """

    session_id: str
    type: SessionType
    origin: SessionType
    """For a split whose parent is lost, its own type. That stands for an unknown origin."""
    parent_id: str | None
    root_id: str
    trace_id: str
    span_id: str
    parent_span_id: str | None
    start_ns: int
    trace_start_ns: int
    details: Attributes
    links: tuple[SpanRef, ...]
    source: Source
    segment: int = 1

    @classmethod
    def new(
        cls,
        session_id: str,
        type: SessionType,
        *,
        source: Source,
        parent: "Identity | RemoteParent | None" = None,
        details: Mapping[str, object] | None = None,
        link: SpanRef | None = None,
        under: SpanRef | None = None,
        start_ns: int | None = None,
    ) -> Self:
        """A session below ``parent``, or a root, which may hang ``under`` another program's span."""
        session_id = clean_text(session_id)
        start_ns = clock.now_ns() if start_ns is None else start_ns
        above = Heritage(session_id)
        if parent:
            under = parent.ref
            above = Heritage(
                parent.root_id, parent.origin if isinstance(parent, Identity) else None, parent.details
            )
        heritage = above.for_child(type, clean_attributes(details or {}))
        return cls(
            session_id=session_id,
            type=type,
            origin=heritage.origin or type,
            parent_id=parent.session_id if parent else None,
            root_id=heritage.root_id,
            trace_id=under.trace_id if under else new_trace_id(),
            span_id=new_span_id(),
            parent_span_id=under.span_id if under else None,
            start_ns=start_ns,
            trace_start_ns=parent.trace_start_ns if parent else start_ns,
            details=dict(heritage.details),
            links=(link,) if link else (),
            source=source,
        )

    def naming_parent(self, parent_id: str, root_id: str) -> Self:
        """Name a parent that has no span, because it is gone or its own lineage is unknown."""
        return replace(self, parent_id=clean_text(parent_id), root_id=clean_text(root_id))

    @property
    def lineage(self) -> Lineage:
        provenance = Provenance.SETTLED if names.RECONSTRUCTED in self.details else Provenance.TRACED
        trigger, evidence = self.details.get(names.TRIGGER), EVIDENCE[provenance]
        origin = None if self.origin is SessionType.COMPRESSION_SPLIT else self.origin
        return Lineage(self.type, self.parent_id, evidence, trigger, (), provenance, self.root_id, origin)

    @property
    def ref(self) -> SpanRef:
        return SpanRef(self.trace_id, self.span_id)

    def has_outlived_its_trace(self) -> bool:
        """A conversation gets a new trace after a day. Subagents and reviews stay in their first one."""
        stays = self.origin in (SessionType.SUBAGENT, SessionType.REVIEW_AGENT)
        return not stays and clock.now_ns() - self.trace_start_ns >= TRACE_LIFETIME_NS

    def next_segment(self, source: Source) -> Self:
        """The same session, as the root of a new trace that links back to this one."""
        now = clock.now_ns()
        return replace(
            self,
            trace_id=new_trace_id(),
            span_id=new_span_id(),
            parent_span_id=None,
            start_ns=now,
            trace_start_ns=now,
            details={key: value for key, value in self.details.items() if key != names.RECONSTRUCTED},
            links=(self.ref,),
            source=source,
            segment=self.segment + 1,
        )

    @cached_property
    def shared_attributes(self) -> Attributes:
        """What every span of this session carries."""
        attributes = {
            names.SESSION_ID: self.session_id,
            names.SESSION_TYPE: self.type.value,
            names.ROOT_ID: self.root_id,
            names.ORIGIN: self.origin.value,
        }
        if profile := self.details.get(names.PROFILE):
            attributes[names.PROFILE] = profile
        attributes |= {
            name: self.details[name] for name in (PARENT_SAMPLED, TRACE_STATE) if name in self.details
        }
        if self.parent_id is not None:
            attributes[names.PARENT_ID] = self.parent_id
            if self.type is SessionType.COMPRESSION_SPLIT:
                attributes[names.PREVIOUS_ID] = self.parent_id
        return attributes

    def span(self) -> Span:
        """An instant, so that it can be sent at once: a session may last for days, or be killed."""
        # Jaeger warns about a span of no length.
        length_ns = 0 if quirks_of(self.source.version).session_spans_have_no_length else 1
        segment = {names.SEGMENT: self.segment} if self.segment > 1 else {}
        return Span(
            trace_id=self.trace_id,
            span_id=self.span_id,
            parent_span_id=self.parent_span_id,
            name=f"{names.SESSION} {self.type}",
            start_ns=self.start_ns,
            end_ns=self.start_ns + length_ns,
            attributes=self.shared_attributes | self.details | segment,
            source=self.source,
            links=list(self.links),
        )

    def file_keys(self) -> dict[str, str | None]:
        """The six keys that go straight after ``session_id`` in a trajectory file."""
        return {
            "session_type": self.type.value,
            "parent_session_id": self.parent_id,
            "own_session_id": self.session_id,
            "root_session_id": self.root_id,
            "trace_id": self.trace_id,
            "span_id": self.span_id,
        }

    def to_record(self) -> dict[str, Any]:
        return {"version": RECORD_VERSION} | {name: getattr(self, name) for name in self.__dataclass_fields__}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        if record["version"] > RECORD_VERSION:
            raise NewerFormatError("a session's identity was recorded by a newer hermes-tracing")
        fields = {name: record[name] for name in cls.__dataclass_fields__}
        fields.update(
            type=SessionType(record["type"]),
            origin=SessionType(record["origin"]),
            links=tuple(SpanRef(*link) for link in record["links"]),
            source=Source(*record["source"]),
        )
        identity = cls(**fields)
        if not identity._is_well_formed():
            raise ValueError("an identity is damaged")
        return identity

    def _is_well_formed(self) -> bool:
        """Damage that still parses as JSON must not reach the store's columns."""
        texts = (self.session_id, self.root_id, self.parent_id or "", self.trace_id, self.span_id)
        return (
            all(isinstance(text, str) and clean_text(text) == text for text in texts)
            and isinstance(self.parent_id, str | None)
            and all(isinstance(time, int) and 0 <= time < 2**63 for time in (self.start_ns, self.segment))
            and all(isinstance(each, dict) for each in (self.details, self.source.resource))
        )
