"""``hermes-tracing tree``."""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any

from hermes_tracing.catalog.actions import tool_uses
from hermes_tracing.catalog.calls import Call, calls_of
from hermes_tracing.catalog.catalog import Catalog
from hermes_tracing.catalog.sessions import Session
from hermes_tracing.catalog.spend import combine
from hermes_tracing.cli.reading import one_session, whole_home
from hermes_tracing.cli.render import describe
from hermes_tracing.cli.render.layout import Line, Part, Row, columns, heading, print_json_array, print_lines
from hermes_tracing.model import names
from hermes_tracing.util import clock

Family = Sequence[Session]
"""Its root; or, where that is no longer on record, the root's children."""

# Below this, lines say their depth instead of being indented further.
_DEEPEST_INDENT = 12


def run(options: argparse.Namespace) -> int:
    if options.session is not None:
        with one_session(options) as (catalog, session):
            _print(catalog, [catalog.family_of(session)], options, marked=session)
        return 0
    with whole_home(options) as catalog:
        families = sorted(catalog.families.values(), key=_latest_start)
        if families or options.json:
            _print(catalog, families[-options.limit :], options)
        else:
            print_lines([[f"There are no sessions in {catalog.home}."]])
        if len(families) > options.limit and not options.json:
            hint = f"These are the latest {options.limit} of {len(families):,} families. --limit shows more."
            print_lines([[], [(hint, "dim")]])
    return 0


def _latest_start(family: Family) -> int:
    return max(session.start_ns or 0 for top in family for session, _ in top.descendants())


def _print(
    catalog: Catalog, families: Sequence[Family], options: argparse.Namespace, marked: Session | None = None
) -> None:
    if options.json:
        members = (member for family in families for top in family for member in top.descendants())
        print_json_array(_json(catalog, session, depth, options.calls) for session, depth in members)
        return
    rows = [heading("SESSION", *describe.SPEND_TITLES, "STATUS", "TIME" if options.calls else "")]
    for family in families:
        rows += [[], *_family_rows(catalog, family, options.calls, marked)]
    print_lines(columns(rows, right=(1, 2, 3, 4, 6)))


def _family_rows(catalog: Catalog, family: Family, with_calls: bool, marked: Session | None) -> Iterator[Row]:
    first = family[0]
    about = [describe.short_time(first.start_ns), first.platform, first.cron_job and f"job {first.cron_job}"]
    yield [[(" · ".join(filter(None, about)), "dim")]]
    is_orphaned = first.verdict.parent_id is not None and first.id != first.root_id
    if is_orphaned:
        yield [[(f"{first.root_id} (no longer on record)", "dim")]]

    totals = []
    stack = [(top, "", top is family[-1], int(is_orphaned)) for top in reversed(family)]
    while stack:
        session, indent, is_last, depth = stack.pop()
        totals.append(session.total)
        branch = "" if not depth else "└─ " if is_last else "├─ "
        level = f"[{depth}] " if depth > _DEEPEST_INDENT else ""
        name = _name(session, session is marked and (bool(depth) or bool(session.children)))
        yield [
            [(indent + branch + level, "dim"), *name],
            *describe.spend_cells(totals[-1]),
            [describe.status_part(session.status)],
        ]
        if 0 < depth < _DEEPEST_INDENT:
            indent += "   " if is_last else "│  "
        margin = (indent + ("│  " if session.children else "   "), "dim")
        if session.verdict.type is None:
            yield [[margin, (session.verdict.evidence, "dim")]]
        for use in tool_uses(catalog, session):
            if use.changes:
                yield [[margin, (f"changed {describe.change_phrase(use)}", "yellow")]]
        if with_calls:
            yield from (_call_row(margin, call) for call in calls_of(catalog, session))
        children = session.children
        stack += [(child, indent, child is children[-1], depth + 1) for child in reversed(children)]
    if len(totals) > 1:
        yield [[(f"{len(totals):,} sessions in all", "dim")], *describe.spend_cells(combine(totals))]


def _name(session: Session, is_marked: bool) -> Line:
    name = list(describe.name_of(session))
    if session.trigger and session.type != "compression_split":
        name.append((f" ({session.trigger})", "dim"))
    return [*name, (" *", "bold")] if is_marked else name


def _call_row(margin: Part, call: Call) -> Row:
    get = call.attributes.get
    operation, _, subject = call.name.partition(" ")
    label: Part
    if operation == names.TURN:
        label = (f"turn {describe.short_time(call.start_ns, '%H:%M:%S') if call.start_ns else ''}", "bold")
    elif operation == names.TOOL:
        words = (subject, get(names.TOOL_ACTION), get(names.SKILL_NAME), get(names.MEMORY_TARGET))
        label = "tool " + " ".join(str(word) for word in words if word)
    else:
        label = (" ".join(filter(None, (call.name, get(names.COMPRESS_OUTCOME)))), "dim")
    cost = get(names.COST_USD)
    return [
        [margin, "  " * call.depth, label],
        [],
        [_count(get(names.INPUT_TOKENS))],
        [_count(get(names.OUTPUT_TOKENS))],
        [(describe.dollars(cost), "dim")] if isinstance(cost, int | float) else [],
        [(str(get(names.ERROR_TYPE, "")), "red")],
        [] if call.duration_ns is None else [(f"{call.duration_ns / clock.SECOND:.2f}s", "dim")],
    ]


def _count(value: object) -> Part:
    return f"{value:,}" if isinstance(value, int) else "", "dim"


def _json(catalog: Catalog, session: Session, depth: int, with_calls: bool) -> dict[str, Any]:
    """Flat, with a depth: a chain can be deeper than JSON parsers will nest."""
    changes = describe.changes_json(tool_uses(catalog, session))
    entry = describe.session_json(session) | {"depth": depth, "changes": changes}
    if with_calls:
        entry["calls"] = [
            {
                "name": call.name,
                "depth": call.depth,
                "started_at": describe.iso_time(call.start_ns),
                "seconds": None if call.duration_ns is None else call.duration_ns / clock.SECOND,
                "attributes": {name: value for name, value in call.attributes.items() if value is not None},
            }
            for call in calls_of(catalog, session)
        ]
    return entry
