"""Tell whether a prompt or tool call is a copy of another, as compression and /branch make them.

A call's id is not enough, because some providers number their calls afresh in each reply. So the arguments
are compared too, allowing for what happens to a copy: long values are shortened, and files mask secrets.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from hermes_tracing.hermes.tool_results import parse_arguments
from hermes_tracing.hermes.transcripts import Step

# Compression keeps the first 200 characters of each value.
_COMPARED_CHARACTERS = 150
_MASK = re.compile(r"\*\*\*|\w\.\.\.\w|redacted", re.IGNORECASE)
_SUBJECT = ("action", "name", "target")


class Originals:
    """Steps that may have been copied. Each one accounts for at most one copy."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._unclaimed: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._masked: defaultdict[str, list[str]] = defaultdict(list)
        for step in steps:
            key, arguments = _fingerprint(step)
            self._unclaimed[key][arguments] += 1
            if _is_altered(arguments):
                self._masked[key].append(arguments)

    def claim(self, step: Step) -> bool:
        """Whether the step is a copy of one that no earlier step has claimed."""
        key, arguments = _fingerprint(step)
        unclaimed = self._unclaimed[key]
        if not unclaimed[arguments]:
            # Masked arguments cannot be compared, so the id and the subject have to do.
            candidates = unclaimed if _is_altered(arguments) else self._masked[key]
            arguments = next((each for each in candidates if unclaimed[each]), arguments)
        if not unclaimed[arguments]:
            return False
        unclaimed[arguments] -= 1
        return True


def without_repeats(steps: Iterable[Step]) -> list[Step]:
    """The first of each step, for a transcript in which nothing is masked."""
    firsts: dict[tuple[str, str], Step] = {}
    for step in steps:
        firsts.setdefault(_fingerprint(step), step)
    return list(firsts.values())


def _fingerprint(step: Step) -> tuple[str, str]:
    """The call's id with the skill or memory that it names, and the start of every argument."""
    given = parse_arguments(step.arguments)
    subject = [_shortened(given.get(name)) for name in _SUBJECT]
    return f"{step.key} {subject}", _shortened(given)


def _is_altered(arguments: str) -> bool:
    """Old releases shortened the JSON text itself, after which it reads as no arguments."""
    return arguments == "[]" or bool(_MASK.search(arguments))


def _shortened(value: object, depth: int = 8) -> str:
    if isinstance(value, dict) and depth:
        return f"[{' '.join(sorted(f'{key}={_shortened(each, depth - 1)}' for key, each in value.items()))}]"
    if isinstance(value, list) and depth:
        return f"[{' '.join(_shortened(each, depth - 1) for each in value)}]"
    return "" if isinstance(value, dict | list) else str(value)[:_COMPARED_CHARACTERS]
