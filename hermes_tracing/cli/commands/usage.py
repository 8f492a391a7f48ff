"""``hermes-tracing usage``."""

import argparse
from collections.abc import Iterator

from hermes_tracing.catalog.selection import usage
from hermes_tracing.catalog.spend import Total
from hermes_tracing.cli.filters import filters_of
from hermes_tracing.cli.reading import whole_home
from hermes_tracing.cli.render import describe
from hermes_tracing.cli.render.layout import Line, Part, Row, columns, heading, print_json, print_lines
from hermes_tracing.util.text import counted


def run(options: argparse.Namespace) -> int:
    filters = filters_of(options)
    with whole_home(options) as catalog:
        totals, whole = usage(catalog, filters, options.by)
    groups = sorted(totals.items(), key=lambda group: group[0] or "")
    if options.by != "day":
        groups.sort(key=lambda group: (-group[1].spend.cost_usd, -group[1].spend.input_tokens))
    if options.json:
        print_json(
            {
                "by": options.by,
                "groups": [{options.by: name, **describe.total_json(total)} for name, total in groups],
                "total": describe.total_json(whole),
                "notes": list(_notes(whole)),
            }
        )
    elif groups:
        rows = [heading(options.by.upper(), "SESSIONS", *describe.SPEND_TITLES, "CACHED INPUT")]
        is_type = options.by in ("type", "origin")
        rows += [
            _row(describe.type_part(name) if name and is_type else name or "(none)", t) for name, t in groups
        ]
        rows.append(_row(("total", "bold"), whole))
        notes: list[Line] = [[(note, "dim")] for note in _notes(whole)]
        print_lines([*columns(rows, right=range(1, 7)), [], *notes])
    else:
        print_lines([["No session matches."]])
    return 0


def _row(name: Part, total: Total) -> Row:
    cached = f"{total.spend.cache_read_tokens:,}" if total.has_tokens else "-"
    return [[name], [f"{total.sessions:,}"], *describe.spend_cells(total), [cached]]


def _notes(whole: Total) -> Iterator[str]:
    if whole.unrecorded_sessions:
        sessions = counted(whole.unrecorded_sessions, "session")
        yield f"Spend was not recorded for {sessions}: Hermes keeps none for reviews or outside state.db."
    if whole.unpriced_calls:
        yield f"Hermes knew no price for {counted(whole.unpriced_calls, 'call')}."
    yield describe.UNCOUNTED
