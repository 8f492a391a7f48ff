"""``hermes-tracing usage``."""

import argparse

from hermes_tracing.cli.main import UsageError
from hermes_tracing.cli.reading import filters_of, no_sessions, whole_homes
from hermes_tracing.cli.render.layout import display, print_json
from hermes_tracing.cli.render.output import complain, say
from hermes_tracing.cli.render.usage import usage_table
from hermes_tracing.query.spend.usage import usage


def run(options: argparse.Namespace) -> int:
    filters = filters_of(options)
    options.by = (options.by or ["type"])[-1]
    if options.compare and filters.since_ns is None:
        raise UsageError("--compare needs --since, to know how long the period before is.")
    if options.compare and options.by == "day":
        raise UsageError("--compare cannot be used with --by day, because no day is in both periods.")
    options.all_profiles |= options.by == "profile"
    with whole_homes(options, filters) as histories:
        for problem in dict.fromkeys(each for history in histories for each in history.settings.problems):
            complain(problem)  # since it may be about the prices
        answer = usage(histories, filters, options.by, compare=options.compare)
        if options.json:
            print_json(answer.to_json())
        elif answer.groups:
            display(usage_table(answer))
        else:
            say(no_sessions(histories))
    return 0
