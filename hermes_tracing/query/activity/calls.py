"""A session's turns, with the model calls and tool calls in each."""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from hermes_tracing.history.home import Home
from hermes_tracing.history.transcript import Transcript
from hermes_tracing.model import names
from hermes_tracing.model.pricing import repriced, spend_of
from hermes_tracing.model.spend import Spend
from hermes_tracing.model.values import Attributes, Json
from hermes_tracing.query.sessions import SessionView
from hermes_tracing.store.reading.spans import spans_of_session
from hermes_tracing.util import clock
from hermes_tracing.util.times import iso_time


class Call(NamedTuple):
    operation: str
    name: str
    depth: int
    start_ns: int | None
    duration_ns: int | None
    """``None`` if it was read from a transcript, or if its process died and so its end is unknown."""
    attributes: Attributes
    span_id: str | None = None
    spend: Spend | None = None
    """For a model call. It is priced as the totals are."""

    def to_json(self) -> Json:
        return {
            "name": self.name,
            "depth": self.depth,
            "started_at": iso_time(self.start_ns),
            "seconds": None if self.duration_ns is None else self.duration_ns / clock.SECOND,
            "attributes": {name: value for name, value in self.attributes.items() if value is not None},
        }


def calls_of(home: Home, session: SessionView) -> list[Call]:
    traced = _traced(home, session)
    if traced and not session.lineage.is_reconstructed:
        return traced
    # Fall back to the transcript for the turns from before tracing was enabled.
    steps, cutoff = Transcript(home, session.id).steps(), traced[0].start_ns if traced else None
    if cutoff and not any(step.time_ns for step in steps):
        return traced  # There is no telling which turns those are.
    calls = []
    for step in steps:
        time_ns = step.time_ns
        # A prompt can be dated just before its turn's span starts, so the time of its answer decides.
        if cutoff and (step.answered_ns or time_ns or 0) >= cutoff:
            break
        if step.tool:
            calls.append(
                Call(names.TOOL, f"{names.TOOL} {step.tool[names.TOOL_NAME]}", 1, time_ns, None, step.tool)
            )
        else:
            calls.append(Call(names.TURN, f"{names.TURN} {session.type}", 0, time_ns, None, {}))
    return calls + traced


def places_of(home: Home, calls: Sequence[Call], children: Sequence[SessionView]) -> dict[str, int]:
    """By child id: the index of the call that started it, or else of the last call before it."""
    by_span = {call.span_id: index for index, call in enumerate(calls) if call.span_id}
    starts = sorted((call.start_ns or 0, index) for index, call in enumerate(calls))
    places = {}
    for child in children if calls else ():
        place = by_span.get(_starting_span(home, child))
        before = max(0, bisect_right(starts, (child.start_ns or 0, len(calls))) - 1)
        places[child.id] = starts[before][1] if place is None else place
    return places


def starting_call(home: Home, session: SessionView) -> str | None:
    """The name of the span that started the session, if that span is still stored."""
    query = "SELECT name FROM spans WHERE span_id = ?"
    return next((name for (name,) in home.spans.execute(query, (_starting_span(home, session),))), None)


def _starting_span(home: Home, session: SessionView) -> str:
    query = "SELECT links FROM spans WHERE span_id = ? AND links IS NOT NULL"
    rows = home.spans.execute(query, (session.span_id,))
    return next((json.loads(links)[0][1] for (links,) in rows), "")


def _traced(home: Home, session: SessionView) -> list[Call]:
    spans = [
        span
        for span in spans_of_session(home.spans, session.id)
        if span.operation != names.SESSION and names.RECONSTRUCTED not in span.attributes
    ]
    ids = {span.span_id for span in spans}
    children = defaultdict(list)
    for span in spans:
        # A turn that is still running has no span yet, but its finished calls have.
        children[span.parent_span_id if span.parent_span_id in ids else None].append(span)
    calls = []
    stack = [(span, 0) for span in reversed(children[None])]
    while stack:
        span, depth = stack.pop()
        # A killed turn lasted at least until its last record, but a killed call may have hung for any time.
        is_unknown = span.error_type == names.PROCESS_ENDED and span.operation != names.TURN
        duration = None if is_unknown else span.end_ns - span.start_ns
        call = Call(span.operation, span.name, depth, span.start_ns, duration, span.attributes, span.span_id)
        if span.operation == names.CHAT:
            price = home.settings.prices.get(str(span.attributes.get(names.REQUEST_MODEL)))
            call = call._replace(spend=repriced(spend_of(span.attributes), price))
        calls.append(call)
        stack += [(child, depth + 1) for child in reversed(children[span.span_id])]
    return calls
