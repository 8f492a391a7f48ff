"""Tell whether a message or tool call is a copy of another, as compression and /branch make them.

A call's id is not enough, because some providers number their calls afresh in each reply. So the arguments
are compared too, allowing for what happens to a copy: long values are shortened, and files mask secrets.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable

from hermes_tracing.hermes.tool_results import parse_arguments
from hermes_tracing.hermes.transcripts import Entry

# Compression keeps the first 200 characters of each value.
_COMPARED_CHARACTERS = 150
_MASK = re.compile(r"\*\*\*|\w\.\.\.\w|redacted", re.IGNORECASE)
_SUBJECT = ("action", "name", "target")


class Originals:
    """Entries that may have been copied. Each one accounts for at most one copy."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._unclaimed: defaultdict[str, dict[str, deque[Entry]]] = defaultdict(lambda: defaultdict(deque))
        self._masked: defaultdict[str, list[str]] = defaultdict(list)
        for entry in entries:
            key, arguments = fingerprint(entry)
            self._unclaimed[key][arguments].append(entry)
            if _is_altered(arguments):
                self._masked[key].append(arguments)

    def claim(self, entry: Entry) -> Entry | None:
        """The entry of which this is a copy, unless an earlier copy has claimed it."""
        key, arguments = fingerprint(entry)
        unclaimed = self._unclaimed[key]
        if not unclaimed[arguments]:
            # Masked arguments cannot be compared, so the id and the subject have to do.
            candidates = unclaimed if _is_altered(arguments) else self._masked[key]
            arguments = next((each for each in candidates if unclaimed[each]), arguments)
        return unclaimed[arguments].popleft() if unclaimed[arguments] else None


def merged(first: list[Entry], second: list[Entry]) -> list[Entry]:
    """Two records of one session: the fuller, with the tool calls that only the other has.

    Of an entry that is in both, the version in ``first`` is taken.
    """
    if not (first and second):
        return first or second
    originals = Originals(first)
    both = [originals.claim(entry) or entry for entry in second]
    fuller, other = (both, first) if len(both) > len(first) else (first, both)
    present = set(fuller)
    extra = [entry for entry in other if entry.tool and entry not in present]
    for entry in extra:
        entry.is_misplaced = True
    return fuller + extra


def fingerprint(entry: Entry) -> tuple[str, str]:
    """The call's id with the skill or memory that it names, and the start of every argument."""
    if not entry.tool:
        return entry.key, ""
    given = parse_arguments(entry.arguments)
    subject = [_shortened(given.get(name)) for name in _SUBJECT]
    return f"{entry.key} {subject}", _shortened(given)


def _is_altered(arguments: str) -> bool:
    """Old releases shortened the JSON text itself, after which it reads as no arguments."""
    return arguments == "[]" or bool(_MASK.search(arguments))


def _shortened(value: object, depth: int = 8) -> str:
    if isinstance(value, dict) and depth:
        return f"[{' '.join(sorted(f'{key}={_shortened(each, depth - 1)}' for key, each in value.items()))}]"
    if isinstance(value, list) and depth:
        return f"[{' '.join(_shortened(each, depth - 1) for each in value)}]"
    return "" if isinstance(value, dict | list) else str(value)[:_COMPARED_CHARACTERS]
