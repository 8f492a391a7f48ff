"""``hermes-tracing list``."""

import argparse

from hermes_tracing.catalog.selection import select
from hermes_tracing.catalog.sessions import Session
from hermes_tracing.cli.filters import filters_of
from hermes_tracing.cli.reading import whole_home
from hermes_tracing.cli.render import describe
from hermes_tracing.cli.render.layout import Row, columns, heading, print_json_array, print_lines
from hermes_tracing.cli.render.output import say


def run(options: argparse.Namespace) -> int:
    filters = filters_of(options)
    with whole_home(options) as catalog:
        sessions = select(catalog, filters)[::-1][: options.limit]
    if options.json:
        print_json_array(map(describe.session_json, sessions))
    elif sessions:
        titles = heading("STARTED", "TYPE", "SESSION", "PARENT", "PLATFORM", "INPUT", "COST", "STATUS")
        print_lines(columns([titles, *map(_row, sessions)], right=(5, 6)))
    else:
        say("No session matches." if catalog.sessions else f"There are no sessions in {catalog.home}.")
    return 0


def _row(session: Session) -> Row:
    _, tokens, _, cost = describe.spend_cells(session.total)
    return [
        [describe.short_time(session.start_ns)],
        [describe.type_part(session.type)],
        [session.id],
        [(session.verdict.parent_id or "-", "dim")],
        [session.platform or "-"],
        tokens,
        cost,
        [describe.status_part(session.status)],
    ]
