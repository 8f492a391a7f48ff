"""Ratios from one run, as rows of a table."""

import os
import platform
from collections.abc import Sequence
from importlib.metadata import version
from statistics import median

HEADER = "| What | Ratio: median (range) | Medians | Target |\n|---|---|---|---|"


def ratio_row(what: str, ours: Sequence[float], theirs: Sequence[float], target: float | None) -> str:
    """Both sides are seconds, measured in turns, so each pair met the same noise."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    figure = f"{median(ratios):.3g} ({min(ratios):.3g} to {max(ratios):.3g})"
    medians = f"{duration(median(ours))} against {duration(median(theirs))}"
    return f"| {what} | {figure} | {medians} | {verdict(median(ratios), target)} |"


def amount_row(what: str, amounts: Sequence[float], unit: str, target: float | None) -> str:
    spread = f" ({min(amounts):.3g} to {max(amounts):.3g})" if len(amounts) > 1 else ""
    figure = f"{median(amounts):.3g} {unit}{spread}"
    return f"| {what} | | {figure} | {verdict(median(amounts), target)} |"


def verdict(value: float, target: float | None) -> str:
    return "" if target is None else f"≤ {target:.3g}: {'met' if value <= target else 'MISSED'}"


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def machine() -> str:
    hermes = "of HERMES_PYTHON" if os.environ.get("HERMES_PYTHON") else version("hermes-agent")
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, Hermes {hermes}, "
        f"OpenTelemetry {version('opentelemetry-sdk')}"
    )
