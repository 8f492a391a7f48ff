"""Journal records, for tests that write a journal themselves. Only this file knows how one is laid out."""

from collections import namedtuple

from tests.support.product import new_span_id

_Start = namedtuple("_Start", "kind span_id time trace_id parent_id name shared attributes links")
_End = namedtuple("_End", "kind span_id time attributes")


def session(identity):
    return ["session", identity.to_record()]


def start(identity, name, time, attributes=None, parent=None):
    """A new span of this session, under the span id `parent` or else under the session's own span."""
    above, shared = (identity.trace_id, parent or identity.span_id), identity.shared_attributes
    return _Start("start", new_span_id(), time, *above, name, shared, attributes or {}, [])


def end(started, time, attributes=None):
    return _End("end", started.span_id, time, attributes or {})


def lost(count):
    return ["lost", count]
