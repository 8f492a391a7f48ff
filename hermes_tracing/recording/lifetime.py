"""Flush the journals when the process exits, and separate them when it forks."""

import atexit
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from hermes_tracing.recording.journal import Journal
from hermes_tracing.recording.worker import Worker
from hermes_tracing.util.guard import guard

# Exit may be delayed by one second at most. The remainder is for waking the threads and exiting.
EXIT_WAIT_SECONDS = 0.85
# The share of that time which may be spent waiting for spans to end.
_UNFINISHED_SHARE = 0.25


class Lifetime:
    def __init__(self) -> None:
        self._journals: list[Journal] = []
        self._workers: list[Worker] = []
        self._inherited: list[Worker] = []
        self._exiting = False
        self.unfinished: dict[threading.Thread, Callable[[], None]] = {}
        """Threads that are about to end a span, each with a function that ends it without waiting."""

    def manage(self, journal: Journal, worker: Worker) -> None:
        if not self._journals:
            self._watch_process()
        self._journals.append(journal)
        # SQLite and gRPC are unsafe in a child that was forked while a worker might have been using them.
        # Such a child only writes its journal, and the parent's worker delivers the spans.
        if not self._inherited:
            with suppress(RuntimeError):  # no new threads while the interpreter shuts down
                worker.start()
                self._workers.append(worker)

    def finish(self) -> None:
        """Wait briefly for the workers. Spans that they do not send stay on disk for the next process."""
        if self._exiting:
            return
        self._exiting = True
        deadline = time.monotonic() + EXIT_WAIT_SECONDS
        with guard:
            self._end_unfinished(time.monotonic() + EXIT_WAIT_SECONDS * _UNFINISHED_SHARE)
        with guard:
            for journal in self._journals:
                journal.close()
            for worker in self._workers:
                worker.finish(deadline)
            for worker in self._workers:
                worker.wait(deadline)

    def _end_unfinished(self, deadline: float) -> None:
        for thread in list(self.unfinished):
            if thread.is_alive():
                thread.join(max(0, deadline - time.monotonic()))
        for end in self.unfinished.copy().values():
            end()

    def _watch_process(self) -> None:
        atexit.register(self.finish)
        hard_exit = os._exit

        # One-shot runs, the gateway and pool workers all exit through os._exit, which skips atexit.
        def finish_and_exit(status: int) -> NoReturn:
            try:
                self.finish()
            finally:
                hard_exit(status)

        # pickle saves a function by its name, and checks that the name leads back to it.
        finish_and_exit.__module__ = "os"
        finish_and_exit.__name__ = finish_and_exit.__qualname__ = "_exit"
        os._exit = finish_and_exit
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        with guard:
            self._inherited += self._workers
            self._workers = []
            self.unfinished = {}
            for journal in self._journals:
                journal.leave_to_parent()


lifetime = Lifetime()
