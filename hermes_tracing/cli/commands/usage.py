"""``hermes-tracing usage``."""

import argparse

from hermes_tracing.cli.filters import filters_of
from hermes_tracing.cli.reading import whole_home
from hermes_tracing.cli.render import describe
from hermes_tracing.cli.render.layout import Part, display, display_long_table, print_json, text
from hermes_tracing.cli.render.output import say
from hermes_tracing.query.forms import Total
from hermes_tracing.query.usage import usage


def run(options: argparse.Namespace) -> int:
    filters = filters_of(options)
    with whole_home(options) as history:
        answer = usage(history, filters, options.by)
    if options.json:
        print_json(answer.to_json())
    elif answer.groups:
        is_type = options.by in ("type", "origin")
        titles = (options.by.upper(), "SESSIONS", *describe.SPEND_TITLES, "CACHED INPUT")
        rows = [
            _row(describe.type_part(name) if name and is_type else name or "(none)", total)
            for name, total in answer.groups.items()
        ]
        display_long_table(
            [[(title, "dim") for title in titles], *rows, _row(("total", "bold"), answer.total)], range(1, 7)
        )
        display("", *[text((note, "dim")) for note in answer.notes])
    else:
        say("No session matches.")
    return 0


def _row(name: Part, total: Total) -> list[Part]:
    cached = f"{total.spend.cache_read_tokens:,}" if total.spend.has_tokens else "-"
    return [name, f"{total.sessions:,}", *describe.spend_cells(total.spend), cached]
