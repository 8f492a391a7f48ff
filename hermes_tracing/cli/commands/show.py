"""``hermes-tracing show``."""

import argparse

from hermes_tracing.cli.reading import one_session
from hermes_tracing.cli.render.details import details_page
from hermes_tracing.cli.render.layout import display, print_json
from hermes_tracing.query.details import details


def run(options: argparse.Namespace) -> int:
    with one_session(options) as (history, session):
        answer = details(history, session)
    if options.json:
        print_json(answer.to_json())
    else:
        display(details_page(answer))
    return 0
