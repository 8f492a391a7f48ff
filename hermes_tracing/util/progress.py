"""How long work reports its progress, without knowing who is watching."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

T = TypeVar("T")

# Small enough for one short transaction, and for SQLite's limit of 999 parameters before version 3.32.
BATCH = 500


class Progress(Protocol):
    def __call__(self, items: Sequence[T], description: str) -> Iterable[T]: ...


def silently(items: Sequence[T], description: str) -> Iterable[T]:
    return items


def in_batches(items: Sequence[T], description: str, progress: Progress) -> Iterator[Sequence[T]]:
    for start in progress(range(0, len(items), BATCH), description):
        yield items[start : start + BATCH]
