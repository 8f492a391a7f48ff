"""The geometry of bar charts. Positions are percentages, so a chart fills whatever room it is given."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple


class Column(NamedTuple):
    parts: Mapping[str, float]
    """Amounts by style class, from the bottom up."""
    tooltip: str
    label: str = ""
    link: str | None = None
    marker: str | None = None
    """Names an event that happened just after this column."""


class Box(NamedTuple):
    style: str
    offset: float
    size: float


class Chart(NamedTuple):
    columns: list[tuple[float, Column, list[Box]]]
    """Each with its left edge, and its boxes measured from the top."""
    column_width: float
    grid: list[tuple[float, str]]


_FEWEST_COLUMNS = 14


def bar_chart(columns: Sequence[Column], word: Callable[[float], str]) -> Chart:
    highest = max((sum(column.parts.values()) for column in columns), default=0) or 1
    step = _round_step(highest / 4)
    lines = math.ceil(highest / step)
    width = 100 / max(len(columns), _FEWEST_COLUMNS)
    placed = [
        (
            index * width,
            column,
            [Box(style, 100 - at - size, size) for style, at, size in stacked(column.parts, lines * step)],
        )
        for index, column in enumerate(columns)
    ]
    return Chart(placed, width, [(100 - 100 * line / lines, word(line * step)) for line in range(lines + 1)])


def stacked(parts: Mapping[str, float], whole: float) -> list[Box]:
    """The parts end to end, as percentages of ``whole``."""
    boxes, offset = [], 0.0
    for style, amount in parts.items():
        if amount > 0:
            boxes.append(Box(style, offset, 100 * amount / whole))
            offset += boxes[-1].size
    return boxes


def _round_step(least: float) -> float:
    power: float = 10 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
