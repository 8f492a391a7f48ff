"""The Changes view: edits to skills and memories, newest first."""

from typing import Any

from hermes_tracing.query import lookup
from hermes_tracing.query.activity import changes as change_queries
from hermes_tracing.web.address import ALL_TIME
from hermes_tracing.web.reader import Reader

_CHANGES = 20


def changes(reader: Reader) -> dict[str, Any]:
    address, filters = reader.address, reader.address.filters()
    reader.history.count_tool_calls(active_since_ns=filters.since_ns)
    number = address.number("page") or 1
    found = list(
        change_queries.changes(
            [reader.history],
            filters,
            memory=bool(address.get("memory")),
            with_diffs=reader.has_content,
            limit=_CHANGES + 1,  # One more shows whether there is another page, without counting them all.
            skip=(number - 1) * _CHANGES,
        )
    )
    return {
        "title": "Changes",
        "since": address.since(ALL_TIME),
        "changes": found[:_CHANGES],
        "unmatched": list(lookup.unmatched([reader.history], filters)),
        "number": number,
        "has_more": len(found) > _CHANGES,
    }
