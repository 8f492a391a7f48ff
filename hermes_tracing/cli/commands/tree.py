"""``hermes-tracing tree``."""

import argparse

from hermes_tracing.cli.reading import one_session, whole_home
from hermes_tracing.cli.render.layout import display, print_json_array, text
from hermes_tracing.cli.render.output import say
from hermes_tracing.cli.render.tree import families_table
from hermes_tracing.history.home_history import History
from hermes_tracing.query import families


def run(options: argparse.Namespace) -> int:
    if options.session is not None:
        with one_session(options) as (history, session):
            _print(history, [session.family_id], options, session.id)
        return 0
    with whole_home(options) as history:
        latest = families.latest_families(history, options.limit)
        if latest or options.json:
            _print(history, latest, options)
        else:
            say(f"There are no sessions in {history.home}.")
        if not options.json and (count := families.count_families(history)) > options.limit:
            hint = f"These are the latest {options.limit} of {count:,} families. --limit shows more."
            display("", text((hint, "dim")))
    return 0


def _print(
    history: History, family_ids: list[str], options: argparse.Namespace, marked_id: str | None = None
) -> None:
    found = (families.members(history, each, with_calls=options.calls) for each in family_ids)
    if options.json:
        print_json_array(member.to_json() for family in found for member in family)
    else:
        display(families_table(list(found), marked_id))
