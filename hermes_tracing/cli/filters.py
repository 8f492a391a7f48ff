"""Turn the filter options that several commands share into ``Filters``."""

import argparse

from hermes_tracing.cli.main import UsageError
from hermes_tracing.query.filters import FilterError, Filters, parse_filters


def filters_of(options: argparse.Namespace) -> Filters:
    try:
        return parse_filters(vars(options), lambda name: "--" + name.replace("_", "-"))
    except FilterError as error:
        raise UsageError(str(error)) from error
