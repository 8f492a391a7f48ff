"""Wording that only the web page uses. What it shares with the commands is in ``query.wording``."""

from collections.abc import Mapping
from itertools import pairwise

from hermes_tracing.model.lineage import UNKNOWN
from hermes_tracing.query.sessions import SessionView
from hermes_tracing.query.wording import TYPES, reviewed
from hermes_tracing.util import clock
from hermes_tracing.util.text import counted

_UNITS = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


def purpose_of(session: SessionView) -> str:
    """What follows the kind where a session has no caption."""
    if session.type == "compression_split":
        return "after compression"
    if session.type == UNKNOWN:
        candidates = " or ".join(TYPES[each].name.lower() for each in session.lineage.candidates)
        return candidates and f"({candidates})"
    return reviewed(session)


def counted_type(kind: str, count: int) -> str:
    return f"{count:,} of unknown lineage" if kind == UNKNOWN else counted(count, TYPES[kind].name.lower())


def in_type_order(by_type: Mapping[str, object]) -> list[str]:
    return [kind for kind in TYPES if kind in by_type]


def length_of_time(length_ns: int) -> str:
    """In at most two units, such as 2d 3h."""
    seconds = round(length_ns / clock.SECOND)
    for (unit, size), (smaller, small_size) in pairwise(_UNITS):
        if seconds >= size:
            whole, rest = seconds // size, seconds % size // small_size
            return f"{whole}{unit} {rest}{smaller}" if rest and whole < 10 else f"{whole}{unit}"
    return f"{seconds}s"


def short_count(number: float) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= size:
            return f"{number / size:.3g}{unit}"
    return f"{number:.3g}"


def short_dollars(amount: float) -> str:
    if amount >= 1:
        return f"${amount:,.0f}" if amount == int(amount) else f"${amount:,.2f}"
    digits = f"{amount:.8f}".rstrip("0")
    return f"${digits.ljust(4, '0')}" if amount else "$0"
