"""Styled lines, columns and JSON. No text is ever read as markup, and all of it is made harmless."""

import json
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import islice, zip_longest

from hermes_tracing.cli.render.output import harmless

Part = str | tuple[str, str]
"""A text, or a text with its rich style."""
Line = Sequence[Part]
Row = Sequence[Line]

_PLAIN_SIGNS = str.maketrans({"├": "|", "│": "|", "└": "`", "─": "-", "·": "-", "→": ">", "…": "~"})
_LINES_AT_ONCE = 500


def print_lines(lines: Iterable[Line]) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    is_unicode = encoding.lower().startswith("utf")

    def shown(part: Part) -> str:
        text = harmless(_text(part))
        if is_unicode:
            return text
        return text.translate(_PLAIN_SIGNS).encode(encoding, "backslashreplace").decode(encoding)

    if not sys.stdout.isatty():
        sys.stdout.writelines("".join(map(shown, line)).rstrip() + "\n" for line in lines)
        return
    from rich.console import Console
    from rich.segment import Segment, Segments
    from rich.style import Style

    console, remaining = Console(soft_wrap=True), iter(lines)
    while batch := list(islice(remaining, _LINES_AT_ONCE)):
        segments = [
            Segment(text, None if isinstance(part, str) else Style.parse(part[1] or "none"))
            for line in batch
            for part, text in (*((part, shown(part)) for part in line), ("", "\n"))
        ]
        console.print(Segments(segments), end="")


def columns(rows: Sequence[Row], right: Container[int] = ()) -> Iterator[Line]:
    """Align the cells. A row with only one runs on as far as it likes."""
    sizes = [[_width(cell) for cell in row] if len(row) > 1 else [] for row in rows]
    widths = [max(column) for column in zip_longest(*sizes, fillvalue=0)]
    for row, row_sizes in zip(rows, sizes, strict=True):
        if len(row) < 2:
            yield row[0] if row else ()
            continue
        line: list[Part] = []
        for index, (cell, size) in enumerate(zip(row, row_sizes, strict=True)):
            if widths[index]:
                padding = " " * (widths[index] - size)
                line += (padding, *cell, "  ") if index in right else (*cell, padding + "  ")
        while line and not _text(line[-1]).strip():
            line.pop()
        yield line


def heading(*titles: str) -> Row:
    return [[(title, "dim")] for title in titles]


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


def _text(part: Part) -> str:
    return part if isinstance(part, str) else part[0]


def _width(cell: Line) -> int:
    return sum([len(harmless(part if isinstance(part, str) else part[0])) for part in cell])
