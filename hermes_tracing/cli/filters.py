"""From the options of ``list`` and ``usage`` to their filters."""

import argparse
from datetime import date, datetime, time, timedelta

from hermes_tracing.cli.ages import seconds_in
from hermes_tracing.cli.main import UsageError
from hermes_tracing.query.filters import Filters
from hermes_tracing.util import clock


def filters_of(options: argparse.Namespace) -> Filters:
    since, until = _moment("--since", options.since), _moment("--until", options.until, end_of_day=True)
    if since is not None and until is not None and since >= until:
        raise UsageError("--since must be earlier than --until.")
    return Filters(
        options.type or (),
        options.platform or (),
        options.status or (),
        since,
        until,
        options.tool,
        options.skill,
    )


def _moment(option: str, text: str | None, *, end_of_day: bool = False) -> int | None:
    """Local, unless it names a zone."""
    if text is None:
        return None
    text = text.strip()
    if (ago := seconds_in(text)) is not None:
        return clock.now_ns() - int(ago * clock.SECOND)
    try:
        if len(text) <= len("2026-05-15"):
            moment = datetime.combine(date.fromisoformat(text) + timedelta(days=end_of_day), time())
        else:
            moment = datetime.fromisoformat(text)
        return round(moment.timestamp() * 1_000_000) * 1000
    except (ValueError, OverflowError, OSError):
        raise UsageError(
            f"{option} takes an age such as 30m, 12h, 7d or 2w, a date such as 2026-05-15, or a time such "
            f"as 2026-05-15T14:30, and not {text[:40]!r}."
        ) from None
