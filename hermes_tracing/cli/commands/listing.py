"""``hermes-tracing list``."""

import argparse

from hermes_tracing.cli.filters import filters_of
from hermes_tracing.cli.reading import whole_home
from hermes_tracing.cli.render import describe
from hermes_tracing.cli.render.layout import Part, display_long_table, print_json_array
from hermes_tracing.cli.render.output import say
from hermes_tracing.query.sessions import SessionView, has_sessions, list_sessions

_TITLES = ("STARTED", "TYPE", "SESSION", "PARENT", "PLATFORM", "INPUT", "COST", "STATUS")


def run(options: argparse.Namespace) -> int:
    filters = filters_of(options)
    with whole_home(options) as history:
        sessions = list_sessions(history, filters, options.limit)
        if options.json:
            print_json_array(session.to_json() for session in sessions)
        elif rows := list(map(_row, sessions)):
            display_long_table([[(title, "dim") for title in _TITLES], *rows], right=(5, 6))
        else:
            say(
                "No session matches."
                if has_sessions(history)
                else f"There are no sessions in {history.home}."
            )
    return 0


def _row(session: SessionView) -> list[Part]:
    _, tokens, _, cost = describe.spend_cells(session.spend)
    return [
        describe.short_time(session.start_ns),
        describe.type_part(session.type),
        session.id,
        (session.lineage.parent_id or "-", "dim"),
        session.platform or "-",
        tokens,
        cost,
        describe.status_part(session.status),
    ]
