"""The part of recording that runs on an agent's thread: publish identities and append to the journal."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol, Self

from hermes_tracing.model import local_names, names
from hermes_tracing.model.causes import UNKNOWN_CAUSE, Cause, Person
from hermes_tracing.model.handoff import context_in
from hermes_tracing.model.lineage import Identity, NewerFormatError
from hermes_tracing.model.spans import (
    PARENT_SAMPLED,
    TRACE_STATE,
    SpanRef,
    SpanStart,
    TraceContext,
    is_sampled,
    new_span_id,
)
from hermes_tracing.model.values import MAX_NAME_BYTES, Attributes, clean_text
from hermes_tracing.recording import journal
from hermes_tracing.store.identities import Identities
from hermes_tracing.util import clock
from hermes_tracing.util.folder import Folder
from hermes_tracing.util.guard import warn_once
from hermes_tracing.util.recent import Recent

if TYPE_CHECKING:
    from hermes_tracing.config.settings import Settings

_REMEMBERED_SESSIONS = 1024


class Recorder:
    """Records sessions and spans. A process has one for each home."""

    def __init__(self, folder: Folder, settings: "Settings", host: Mapping[str, object]) -> None:
        self.folder = folder
        self.settings = settings
        self.source = settings.source(host)
        self.outside_traces: Recent[str, TraceContext] = Recent(_REMEMBERED_SESSIONS)
        """The traces that another program began, by their id."""
        self._identities = Identities(folder)
        self._known: Recent[tuple[str, int], Identity] = Recent(_REMEMBERED_SESSIONS)
        self.append: Callable[[Sequence[object]], None] = lambda record: None
        if not settings.spans_disabled:
            # Imported only now, so that a Hermes which runs no agent never loads the store.
            from hermes_tracing.recording.lifetime import lifetime
            from hermes_tracing.recording.worker import Worker

            own = journal.Journal(folder, self.source)
            self.append = own.append
            lifetime.manage(own, Worker(folder, settings, own))

    def find(self, session_id: str, segment: int = 1) -> Identity | None:
        """The identity that this or any other process published for a session."""
        if identity := self._known.get((clean_text(session_id), segment)):
            return identity
        try:
            identity = self._identities.find(session_id, segment)
        except (OSError, NewerFormatError) as error:
            self._warn(error)
        return self._record_session(identity) if identity else None

    def publish(self, identity: Identity) -> Identity:
        """The identity to use: this one, unless the session already has one."""
        if known := self._known.get((identity.session_id, identity.segment)):
            return known
        identity = self._with_outside_context(identity)
        try:
            identity = self._identities.publish(identity)
        except (OSError, NewerFormatError) as error:
            self._warn(error)
        return self._record_session(identity)

    def _with_outside_context(self, identity: Identity) -> Identity:
        """A later segment copies the details of the first, but is in a trace of its own."""
        context = self.outside_traces.get(identity.trace_id) or context_in(os.environ, identity.trace_id)
        flag, state = context or (None, None)
        details = identity.details | {PARENT_SAMPLED: flag, TRACE_STATE: state}
        return replace(
            identity, details={name: value for name, value in details.items() if value is not None}
        )

    def context_of(self, trace_id: str) -> TraceContext:
        """What we tell other programs about one of our traces."""
        settings, outside = self.settings, self.outside_traces.get(trace_id)
        flag = outside.is_sampled if outside and settings.follows_parent else None
        is_sent = not settings.spans_disabled and is_sampled(trace_id, settings.sample_ratio, flag)
        return TraceContext(is_sent, outside.state if outside else None)

    def latest_segment(self, session: Identity) -> Identity:
        """The segment that the session's spans currently go to."""
        while session.has_outlived_its_trace() and (
            later := self.find(session.session_id, session.segment + 1)
        ):
            session = later
        return session

    def segment_for_turn(self, session: Identity) -> Identity:
        """The segment for a turn that starts now. A new one begins once the current trace is a day old."""
        session = self.latest_segment(session)
        return (
            self.publish(session.next_segment(self.source)) if session.has_outlived_its_trace() else session
        )

    def start_turn(
        self,
        session: Identity,
        attributes: Attributes,
        cause: Cause = UNKNOWN_CAUSE,
        caller: SpanRef | None = None,
    ) -> "OpenSpan":
        standard: Attributes = {
            names.OPERATION: names.TURN,
            names.AGENT_NAME: session.type.value,
            names.CONVERSATION_ID: session.session_id,
            names.TURN_CAUSE: cause.name,
        }
        if person := cause.person:
            standard |= {local_names.SENDER_ID: person.id, local_names.SENDER_NAME: person.name}
            if self.settings.capture_people:
                standard[names.USER_ID] = person.id
        links = cause.links
        # A session that is continued keeps its place, so its turn can only link to the new caller.
        if caller and caller not in (*session.links, (session.trace_id, session.parent_span_id)):
            links += (caller,)
        name = f"{names.TURN} {session.type}"
        return OpenSpan(self, session, session.span_id, name, standard | attributes, links)

    def _record_session(self, identity: Identity) -> Identity:
        # Every process that uses a session journals its span, in case the publisher died before it could.
        # The copies are identical, and the store keeps one.
        self.append([journal.SESSION, identity.to_record()])
        self._known.put((identity.session_id, identity.segment), identity)
        if (flag := identity.details.get(PARENT_SAMPLED)) is not None:
            self.outside_traces.put(identity.trace_id, TraceContext(flag, identity.details.get(TRACE_STATE)))
        return identity

    def _warn(self, error: Exception) -> None:
        path = self.folder.identities
        warn_once(str(path), f"cannot use {path}: {error}. A session resumed later may get a new trace.")


class OpenSpan:
    __slots__ = ("_start", "recorder", "session", "span_id")

    def __init__(
        self,
        recorder: Recorder,
        session: Identity,
        parent_span_id: str,
        name: str,
        attributes: Attributes,
        links: Sequence[SpanRef] = (),
        start_ns: int | None = None,
    ) -> None:
        """Starts the span."""
        self.recorder = recorder
        self.session = session
        self.span_id = new_span_id()
        self._start: SpanStart | None = SpanStart(
            journal.START,
            self.span_id,
            start_ns or clock.now_ns(),
            session.trace_id,
            parent_span_id,
            name[: MAX_NAME_BYTES + 1],
            session.shared_attributes,
            attributes,
            links,
        )
        recorder.append(self._start)

    @classmethod
    def of_session(cls, recorder: Recorder, session: Identity) -> Self:
        """The session's own span, which has already been recorded. It is only for use as a parent."""
        span = cls.__new__(cls)
        span.recorder, span.session, span.span_id = recorder, session, session.span_id
        span._start = None
        return span

    @property
    def ref(self) -> SpanRef:
        return SpanRef(self.session.trace_id, self.span_id)

    @property
    def tool(self) -> str | None:
        """The tool's name, if this is the span of a tool call."""
        return self._start.attributes.get(names.TOOL_NAME) if self._start else None

    def child(self, name: str, attributes: Attributes, start_ns: int | None = None) -> "OpenSpan":
        return OpenSpan(self.recorder, self.session, self.span_id, name, attributes, (), start_ns)

    def update(self, attributes: Attributes) -> None:
        """Add attributes that survive a crash. On replay, a second start record replaces the first."""
        assert self._start
        self._start = self._start._replace(attributes=self._start.attributes | attributes)
        self.recorder.append(self._start)

    def end(self, attributes: Attributes, at_ns: int | None = None) -> None:
        """An ``error.type`` among the attributes makes the span's status ERROR."""
        self.recorder.append([journal.END, self.span_id, at_ns or clock.now_ns(), attributes])


class RunningTurn(Protocol):
    @property
    def span(self) -> OpenSpan: ...

    @property
    def cause(self) -> Cause: ...

    @property
    def innermost_span(self) -> OpenSpan:
        """The newest tool call that is still running, or else the turn."""


running_turn: ContextVar[RunningTurn | None] = ContextVar("hermes_tracing.running_turn", default=None)
# The tool call or compression that this thread is running, where we know it. Every turn starts without one.
running_step: ContextVar[OpenSpan | None] = ContextVar("hermes_tracing.running_step", default=None)


def current_span() -> OpenSpan | None:
    """The span that anything starting now belongs under, or should link to."""
    if step := running_step.get():
        return step
    turn = running_turn.get()
    return turn.innermost_span if turn else None


def current_person() -> Person | None:
    """The person that anything starting now is done for."""
    turn = running_turn.get()
    return turn.cause.person if turn else None
