"""Tables, trees and JSON on standard output. No text is read as markup, and none can steer the terminal."""

import json
import sys
from collections.abc import Container, Iterable, Sequence
from typing import ClassVar

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from hermes_tracing.cli.render.output import harmless

Part = str | tuple[str, str]
"""A text, or a text with its rich style."""
Row = Sequence[Text | Part]

# Wide enough that rich neither wraps nor shortens anything, least of all an id.
_UNLIMITED = 100_000


class CompactTree(Tree):
    TREE_GUIDES: ClassVar = [("   ", "│  ", "├─ ", "└─ ")] * 3  # type: ignore[misc]


def text(*parts: Part) -> Text:
    return Text.assemble(*[(harmless(part[0]), part[1]) for part in map(_styled, parts)])


def table(rows: Iterable[Row], titles: Sequence[str] = (), right: Container[int] = ()) -> Table:
    """``right`` has the numbers of the columns that are aligned to the right."""
    grid = Table(*titles, box=None, pad_edge=False, show_header=bool(titles), header_style="dim")
    for row in rows:
        grid.add_row(*[cell if isinstance(cell, Text) else text(cell) for cell in row])
    for number, column in enumerate(grid.columns):
        column.justify = "right" if number in right else "left"
    return grid


def lines_of(renderable: RenderableType) -> list[Text]:
    """So that the lines of a tree can become the cells of a table."""
    lines = _console().render_lines(renderable, pad=False)
    return [Text.assemble(*[(each.text, each.style or "") for each in line]) for line in lines]


def display(*renderables: RenderableType) -> None:
    console = _console()
    for renderable in renderables:
        lines = lines_of(renderable)
        for line in lines:
            line.rstrip()
        console.print(*lines, sep="\n")


def display_long_table(rows: Sequence[Sequence[Part]], right: Container[int]) -> None:
    """rich's Table takes half a millisecond for each row, which would be a minute for a large home."""
    cells = [[(harmless(words), style) for words, style in map(_styled, row)] for row in rows]
    widths = [max(cell_len(words) for words, _ in column) for column in zip(*cells, strict=True)]
    console = _console()
    for row in cells:
        padded = []
        for number, (words, _) in enumerate(row):
            gap = " " * (widths[number] - cell_len(words))
            padded.append(f"{gap}{words}  " if number in right else f"{words}{gap}  ")
        padded[-1] = padded[-1].rstrip() + "\n"
        if console.is_terminal:
            styles = (Style.parse(style or "none") for _, style in row)
            console.print(Segments(map(Segment, padded, styles)), end="")
        else:
            sys.stdout.write("".join(padded))


def print_json(value: object) -> None:
    """Only ASCII, so that no control character gets through in any encoding."""
    print(json.dumps(value, indent=2))


def print_json_array(items: Iterable[object]) -> None:
    """One item to a line, each written as it comes."""
    write, separator = sys.stdout.write, "[\n  "
    for item in items:
        write(separator + json.dumps(item))
        separator = ",\n  "
    write("[]\n" if separator.startswith("[") else "\n]\n")


def _console() -> Console:
    return Console(width=_UNLIMITED, markup=False, highlight=False, emoji=False)


def _styled(part: Part) -> tuple[str, str]:
    return (part, "") if isinstance(part, str) else part
