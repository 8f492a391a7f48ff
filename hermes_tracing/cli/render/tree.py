"""Families as trees, with each session's spend and status in columns beside them."""

import textwrap
from collections.abc import Iterator, Sequence

from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from hermes_tracing.cli.render import describe
from hermes_tracing.cli.render.layout import CompactTree, Part, Row, lines_of, table, text
from hermes_tracing.model import names
from hermes_tracing.model.spend import add_up
from hermes_tracing.query.calls import Call
from hermes_tracing.query.families import Member
from hermes_tracing.util import clock

# Below this, lines give their depth in brackets instead of being indented further.
_DEEPEST_INDENT = 12
_NOTE_WIDTH = 50

Line = tuple[Text, Row]
"""A line of the tree, and the cells beside it."""


def families_table(families: Sequence[Sequence[Member]], marked_id: str | None) -> Table:
    has_calls = any(member.calls is not None for family in families for member in family)
    titles = ("SESSION", *describe.SPEND_TITLES, "STATUS", *["TIME"] * has_calls)
    rows = [row for family in families for row in _family_rows(family, marked_id)]
    return table(rows, titles, right=(1, 2, 3, 4, 6))


def _family_rows(family: Sequence[Member], marked_id: str | None) -> Iterator[Row]:
    first = family[0].session
    about = [describe.short_time(first.start_ns), first.platform, first.cron_job and f"job {first.cron_job}"]
    yield []
    yield [(", ".join(filter(None, about)), "dim")]

    is_orphaned = first.lineage.parent_id is not None and first.id != first.lineage.root_id
    lost_root = text((f"{first.lineage.root_id} (no longer on record)", "dim"))
    tree = CompactTree(lost_root, guide_style="dim", hide_root=not is_orphaned)
    beside: list[Row] = [[]] if is_orphaned else []
    path: list[Tree] = [tree]
    for member in family:
        labels, cells = zip(*_lines(member, member.session.id == marked_id and len(family) > 1), strict=True)
        del path[min(member.depth, _DEEPEST_INDENT) + 1 :]
        path.append(path[-1].add(Text("\n").join(labels)))
        beside += cells
    for label, row in zip(lines_of(tree), beside, strict=True):
        yield [label, *row]
    if len(family) > 1:
        total = add_up(member.session.spend for member in family)
        yield [(f"{len(family):,} sessions in all", "dim"), *describe.spend_cells(total)]


def _lines(member: Member, is_marked: bool) -> Iterator[Line]:
    session, lineage = member.session, member.session.lineage
    name: list[Part] = [(f"[{member.depth}] ", "dim")] if member.depth > _DEEPEST_INDENT else []
    name += describe.name_of(session)
    if lineage.trigger and session.type != "compression_split":
        name.append((f" ({lineage.trigger})", "dim"))
    if is_marked:
        name.append((" *", "bold"))
    yield text(*name), [*describe.spend_cells(session.spend), describe.status_part(session.status)]
    if lineage.type is None:
        for line in textwrap.wrap(lineage.evidence, _NOTE_WIDTH, break_long_words=False):
            yield text("   ", (line, "dim")), []
    for change in member.changes:
        yield text("   ", (f"changed {describe.change_phrase(change)}", "yellow")), []
    yield from map(_call_line, member.calls or ())


def _call_line(call: Call) -> Line:
    get = call.attributes.get
    label: Part
    if call.operation == names.TURN:
        label = (f"turn {describe.short_time(call.start_ns, '%H:%M:%S') if call.start_ns else ''}", "bold")
    elif call.operation == names.TOOL:
        words = map(get, (names.TOOL_NAME, names.TOOL_ACTION, names.SKILL_NAME, names.MEMORY_TARGET))
        label = "tool " + " ".join(str(word) for word in words if word)
    else:
        label = (" ".join(filter(None, (call.name, get(names.COMPRESS_OUTCOME)))), "dim")
    cost = get(names.COST_USD)
    return text("   " + "  " * call.depth, label), [
        "",
        _count(get(names.INPUT_TOKENS)),
        _count(get(names.OUTPUT_TOKENS)),
        (describe.dollars(cost) if isinstance(cost, int | float) else "", "dim"),
        (str(get(names.ERROR_TYPE, "")), "red"),
        ("" if call.duration_ns is None else f"{call.duration_ns / clock.SECOND:.2f}s", "dim"),
    ]


def _count(value: object) -> Part:
    return f"{value:,}" if isinstance(value, int) else "", "dim"
