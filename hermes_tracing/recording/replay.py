"""Turn a journal's records into finished spans."""

import json
from typing import Any

from hermes_tracing.model import names
from hermes_tracing.model.lineage import Identity, NewerFormatError
from hermes_tracing.model.spans import Source, Span, SpanRef, are_ids
from hermes_tracing.model.values import MAX_NAME_BYTES, clean_attributes, clean_text
from hermes_tracing.recording import journal

Record = list[Any]

_LATEST_NS = 2**63 - 1


class Replay:
    """Continues from where an earlier replay of the same journal stopped."""

    def __init__(self, source: Source | None, last_ns: int, open_spans: dict[str, Record]) -> None:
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

    def _apply(self, record: Record) -> None:
        kind = record[0]
        if kind == journal.START:
            _check_start(record)
            self.open_spans[record[1]] = record
            self.last_ns = max(self.last_ns, record[2])
        elif kind == journal.END:
            _, span_id, end_ns, attributes = record
            self.last_ns = max(self.last_ns, _time(end_ns))
            if start := self.open_spans.get(span_id):
                self._finish(start, end_ns, attributes)
                del self.open_spans[span_id]
        elif kind == journal.SESSION:
            self.sessions.append(_checked(Identity.from_record(record[1])))
        elif kind == journal.LOST:
            self.lost += int(record[1])
        elif kind == journal.HEADER:
            if record[1] > journal.VERSION:
                raise NewerFormatError("a journal was written by a newer hermes-tracing and is skipped")
            self.source = Source(clean_attributes(record[2][0]), clean_text(str(record[2][1])))
        else:
            raise ValueError(kind)

    def _finish(self, start: Record, end_ns: int, more: dict[str, Any]) -> None:
        _, span_id, start_ns, trace_id, parent_span_id, name, session, attributes, links = start
        span = Span(
            trace_id,
            span_id,
            parent_span_id,
            clean_text(name, MAX_NAME_BYTES),
            start_ns,
            max(start_ns, end_ns),  # the wall clock may have been set back
            clean_attributes(session | attributes | more),
            self.source or Source({}, ""),
            [SpanRef(*link) for link in links],
        )
        self.finished.append(span)


def session_id_of(start: Record) -> str:
    return clean_text(start[6][names.SESSION_ID])


def _check_start(record: Record) -> None:
    """Reject a record that is valid JSON but damaged. It would make its whole batch fail to send."""
    _, span_id, start_ns, trace_id, parent_span_id, name, session, attributes, links = record
    _time(start_ns)
    _check_ids((trace_id, span_id), (trace_id, parent_span_id), *links)
    if not (
        type(name) is type(session[names.SESSION_ID]) is str
        and type(attributes) is dict
        and type(links) is list
    ):
        raise ValueError(span_id)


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
