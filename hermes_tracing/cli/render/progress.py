"""Show how far long work has come, on standard error. Quick work shows nothing."""

import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, TypeVar

from hermes_tracing.cli.render.output import complain

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

_SECONDS_BEFORE_A_BAR = 0.5
_SECONDS_BETWEEN_LINES = 2.0


class Meter(ExitStack):
    """A bar on a terminal, and elsewhere a line now and then."""

    def __init__(self, description: str, total: int) -> None:
        super().__init__()
        self._description = description
        self._total = total
        self._is_terminal = sys.stderr.isatty()
        self._bar: Progress | None = None
        self._shown_at = time.monotonic()

    def reach(self, done: int) -> None:
        total, waited = max(done, self._total), time.monotonic() - self._shown_at
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=done, total=total)
        elif self._is_terminal and waited >= _SECONDS_BEFORE_A_BAR:
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            bar.add_task(self._description, completed=done, total=total)
            self._bar = self.enter_context(bar)
        elif not self._is_terminal and waited >= _SECONDS_BETWEEN_LINES:
            self._shown_at = time.monotonic()
            complain(f"{self._description.lower()}: {done:,} of {total:,}")


def progress(items: Sequence[T], description: str) -> Iterable[T]:
    """Only on a terminal, so that a query in a script stays silent."""
    if not sys.stderr.isatty():
        yield from items
        return
    with Meter(description, len(items)) as meter:
        for done, item in enumerate(items):
            meter.reach(done)
            yield item
