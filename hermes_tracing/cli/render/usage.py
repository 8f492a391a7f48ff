"""Spend by group, as ``usage`` prints it."""

import sys
from collections.abc import Iterator

from hermes_tracing.cli.render import describe
from hermes_tracing.cli.render.layout import Line, Part, TableRow, shortened, table, width, wrapped
from hermes_tracing.query.forms import Total
from hermes_tracing.query.spend.usage import Group, Usage, cost_change

_BAR_CELLS = 8
_NUMBERS = ("SESSIONS", *describe.SPEND_TITLES, "CACHED", "CHANGE")


def usage_table(usage: Usage) -> Iterator[Line]:
    titles = (usage.by.upper(), *_NUMBERS[: None if usage.previous else -1], "SHARE")
    rows = [_group_row(usage.by, group) for group in usage.groups]
    rows.append(TableRow([[cell] for cell in (("total", "bold"), *_cells(usage.total, usage.previous))]))
    yield from table(titles, rows, right=_NUMBERS, optional=("OUTPUT", "CALLS", "SESSIONS", "INPUT"))
    if usage.notes:
        yield []
    for note in usage.notes:
        yield from wrapped(note, "dim")


def _group_row(by: str, group: Group) -> TableRow:
    key = describe.type_part(group.key) if group.key and by in ("type", "origin") else group.key or "(none)"
    cells = (key, *_cells(group.total, group.previous), _share(group.share))
    return TableRow(
        [[cell] for cell in cells],
        [["  ", (shortened(group.name, width() - 2), "dim")]] if group.name else (),
    )


def _cells(total: Total, previous: Total | None) -> list[Part]:
    rate = total.spend.cache_hit_rate
    cells = [
        f"{total.sessions:,}",
        *describe.spend_cells(total.spend),
        "-" if rate is None else f"{rate:.0%}",
    ]
    if previous is None:
        return cells
    change = cost_change(total, previous)
    return [*cells, f"{change:+.0%}" if change is not None else "-" if previous.sessions else "new"]


def _share(share: float | None) -> str:
    block = "█" if sys.stdout.encoding.lower().startswith("utf") else "#"
    return "" if share is None else f"{share:>4.0%} {block * round(share * _BAR_CELLS)}"
