"""``hermes-tracing changes``."""

import argparse
from collections.abc import Iterator

from hermes_tracing.cli.reading import filters_of, whole_homes
from hermes_tracing.cli.render import describe
from hermes_tracing.cli.render.layout import Line, display, print_json_array, wrapped
from hermes_tracing.query import wording
from hermes_tracing.query.activity.changes import Change, ChangeCount, changes

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_ANCESTORS_SHOWN = 6


def run(options: argparse.Namespace) -> int:
    filters = filters_of(options)
    with whole_homes(options, filters, about_tools=True) as histories:
        found = changes(
            histories, filters, memory=options.memory, with_diffs=options.diff, limit=options.limit
        )
        if options.json:
            print_json_array(change.to_json() for change in found)
        else:
            display([line for change in found for line in _lines(change)][1:] or [["No edit matches."]])
    return 0


def _lines(change: Change) -> Iterator[Line]:
    def indented(words: str, style: str = "") -> Iterator[Line]:
        return (["  ", *line] for line in wrapped(words, style, 2))

    yield []
    when = wording.short_time(change.at_ns, "%Y-%m-%d %H:%M:%S")
    yield from wrapped(f"{when}  {wording.change_phrase(ChangeCount(change.edit, 1))}", "yellow")
    yield ["  by ", *describe.name_of(change.session)]
    for ancestor in change.ancestors[:_ANCESTORS_SHOWN]:
        yield ["  under ", *describe.name_of(ancestor)]
    if hidden := change.ancestors[_ANCESTORS_SHOWN:]:
        yield [(f"  and {len(hidden):,} more above those", "dim")]
    for label in describe.labels(change.session._replace(person=None)):
        yield from indented(label)
    if change.asked_by:
        yield from indented(f"asked by {describe.named(*change.asked_by)}")
    for line in (change.diff or "").splitlines():
        yield ["    ", (line.expandtabs(), _DIFF_STYLES.get(line[:1], ""))]
    if change.diff_note:
        yield from indented(change.diff_note, "dim")
