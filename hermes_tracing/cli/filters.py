"""Turn the filter options that several commands share into ``Filters``."""

import argparse

from hermes_tracing.cli.main import UsageError
from hermes_tracing.query.filters import Filters
from hermes_tracing.util.times import TIME_FORMS, moment_in


def filters_of(options: argparse.Namespace) -> Filters:
    since, until = _moment("--since", options.since), _moment("--until", options.until, end_of_day=True)
    if since is not None and until is not None and since >= until:
        raise UsageError("--since must be earlier than --until.")
    if options.search is not None and not options.search.strip():
        raise UsageError("--search needs some text to search for.")
    return Filters(
        types=options.type or (),
        platforms=options.platform or (),
        statuses=options.status or (),
        since_ns=since,
        until_ns=until,
        tool=options.tool,
        skill=options.skill,
        jobs=options.job or (),
        people=options.person or (),
        search=options.search,
        active_since_ns=_moment("--active-since", options.active_since),
    )


def _moment(option: str, text: str | None, *, end_of_day: bool = False) -> int | None:
    if text is None:
        return None
    if (moment := moment_in(text, end_of_day=end_of_day)) is None:
        raise UsageError(f"{option} takes {TIME_FORMS}, and not {text.strip()[:40]!r}.")
    return moment
