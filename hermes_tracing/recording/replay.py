"""Turn a journal's records into finished spans."""

import json
from typing import Any

from hermes_tracing.model import names
from hermes_tracing.model.lineage import Identity, NewerFormatError
from hermes_tracing.model.spans import Source, Span, SpanRef, SpanStart, are_ids
from hermes_tracing.model.values import MAX_NAME_BYTES, clean_attributes, clean_text
from hermes_tracing.recording import journal

_LATEST_NS = 2**63 - 1


class Replay:
    """Continues from where an earlier replay of the same journal stopped."""

    def __init__(self, source: Source | None, last_ns: int, open_spans: dict[str, SpanStart]) -> None:
        self.source = source
        self.last_ns = last_ns
        self.open_spans = open_spans
        self.sessions: list[Identity] = []
        self.finished: list[Span] = []
        self.lost = 0

    def read(self, line: bytes) -> None:
        try:
            self._apply(json.loads(line.decode()))
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
            self.lost += 1

    def end_open_spans(self) -> None:
        """End the spans of a dead process, at the last time that it recorded."""
        for start in self.open_spans.values():
            self._finish(start, self.last_ns, {names.ERROR_TYPE: names.PROCESS_ENDED})
        self.open_spans = {}

    def _apply(self, record: Any) -> None:
        match record:
            case [journal.START, *_]:
                start = _checked_start(SpanStart(*record))
                self.open_spans[start.span_id] = start
                self.last_ns = max(self.last_ns, start.start_ns)
            case [journal.END, span_id, end_ns, attributes]:
                self.last_ns = max(self.last_ns, _time(end_ns))
                if span_id in self.open_spans:
                    self._finish(self.open_spans[span_id], end_ns, attributes)
                    del self.open_spans[span_id]
            case [journal.SESSION, identity, *_]:
                self.sessions.append(_checked(Identity.from_record(identity)))
            case [journal.LOST, count, *_]:
                self.lost += int(count)
            case [journal.HEADER, version, *_] if version > journal.VERSION:
                raise NewerFormatError("a journal was written by a newer hermes-tracing and is skipped")
            case [journal.HEADER, _, [resource, release, *_], *_]:
                self.source = Source(clean_attributes(resource), clean_text(str(release)))
            case _:
                raise ValueError("not a journal record")

    def _finish(self, start: SpanStart, end_ns: int, more: dict[str, Any]) -> None:
        span = Span(
            start.trace_id,
            start.span_id,
            start.parent_span_id,
            clean_text(start.name, MAX_NAME_BYTES),
            start.start_ns,
            max(start.start_ns, end_ns),  # the wall clock may have been set back
            clean_attributes(start.shared_attributes | start.attributes | more),
            self.source or Source({}, ""),
            [SpanRef(*link) for link in start.links],
        )
        self.finished.append(span)


def _checked_start(start: SpanStart) -> SpanStart:
    """Reject a record that is valid JSON but damaged. It would make its whole batch fail to send."""
    _time(start.start_ns)
    _check_ids((start.trace_id, start.span_id), (start.trace_id, start.parent_span_id), *start.links)
    values = start.name, start.shared_attributes[names.SESSION_ID], start.attributes, start.links
    if list(map(type, values)) != [str, str, dict, list]:
        raise ValueError(start.span_id)
    return start


def _checked(identity: Identity) -> Identity:
    span = identity.span()
    _time(span.start_ns)
    _time(span.end_ns)
    _check_ids(identity.ref, *span.links)
    if span.parent_span_id is not None:
        _check_ids((span.trace_id, span.parent_span_id))
    version = identity.source.version
    is_clean = all(clean_attributes(each) == each for each in (span.attributes, identity.source.resource))
    if not is_clean or clean_text(version) != version or type(identity.session_id) is not str:
        raise ValueError(span.span_id)
    return identity


def _check_ids(*references: tuple[str, str]) -> None:
    for trace_id, span_id in references:
        if not are_ids(trace_id, span_id):
            raise ValueError(span_id)


def _time(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value <= _LATEST_NS:
        raise ValueError(value)
    return value
