"""Flush the journals when the process exits, and separate them when it forks."""

import atexit
import os
import time
from contextlib import suppress
from typing import NoReturn

from hermes_tracing.recording.journal import Journal
from hermes_tracing.recording.worker import Worker
from hermes_tracing.util.guard import guard

# Exit may be delayed by one second at most. The remainder is for waking the threads and exiting.
EXIT_WAIT_SECONDS = 0.85


class Lifetime:
    def __init__(self) -> None:
        self._journals: list[Journal] = []
        self._workers: list[Worker] = []
        self._inherited: list[Worker] = []
        self._exiting = False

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
            for journal in self._journals:
                journal.close()
            for worker in self._workers:
                worker.finish(deadline)
            for worker in self._workers:
                worker.wait(deadline)

    def _watch_process(self) -> None:
        atexit.register(self.finish)
        hard_exit = os._exit

        # One-shot runs, the gateway and pool workers all exit through os._exit, which skips atexit.
        def finish_and_exit(status: int) -> NoReturn:
            try:
                self.finish()
            finally:
                hard_exit(status)

        os._exit = finish_and_exit
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        with guard:
            self._inherited += self._workers
            self._workers = []
            for journal in self._journals:
                journal.leave_to_parent()


lifetime = Lifetime()
