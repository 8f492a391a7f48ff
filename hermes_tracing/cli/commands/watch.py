"""``hermes-tracing watch``."""

import argparse
import sys
import time

from rich.console import Group
from rich.live import Live

from hermes_tracing.cli.reading import whole_homes
from hermes_tracing.cli.render.layout import Line, as_text, display, print_json_array
from hermes_tracing.cli.render.tree import families_table
from hermes_tracing.query.families import Member, running_families

_REFRESH_SECONDS = 1


def run(options: argparse.Namespace) -> int:
    if options.json:
        print_json_array(member.to_json() for family in _running(options) for member in family)
    elif not sys.stdout.isatty():
        display(_lines(options))
    else:
        with Live(auto_refresh=False) as live:
            while True:
                lines = [
                    *_lines(options),
                    [],
                    [(f"{time.strftime('%H:%M:%S')}. Press Ctrl-C to stop.", "dim")],
                ]
                live.update(Group(*map(as_text, lines)), refresh=True)
                time.sleep(_REFRESH_SECONDS)
    return 0


def _running(options: argparse.Namespace) -> list[list[Member]]:
    with whole_homes(options, quietly=not options.json and sys.stdout.isatty()) as histories:
        return list(running_families(histories))


def _lines(options: argparse.Namespace) -> list[Line]:
    families = _running(options)
    return list(families_table(families, with_totals=False)) if families else [["Nothing is running."]]
