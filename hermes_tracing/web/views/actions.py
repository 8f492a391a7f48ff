"""The Actions view: what agents did, newest first."""

from typing import Any

from hermes_tracing.query import lookup
from hermes_tracing.query.activity import actions as action_queries
from hermes_tracing.web.address import ALL_TIME
from hermes_tracing.web.reader import Reader

_ACTIONS = 50


def actions(reader: Reader) -> dict[str, Any]:
    address, filters = reader.address, reader.address.filters()
    if filters.need_tool_counts:
        reader.history.count_tool_calls(active_since_ns=filters.since_ns)
    number = address.number("page") or 1
    # One more shows whether there is another page, without counting them all.
    found = list(
        action_queries.actions([reader.history], filters, limit=_ACTIONS + 1, skip=(number - 1) * _ACTIONS)
    )
    return {
        "title": "Actions",
        "since": address.since(ALL_TIME),
        "actions": found[:_ACTIONS],
        "unmatched": list(lookup.unmatched([reader.history], filters)),
        "number": number,
        "has_more": len(found) > _ACTIONS,
    }
