"""The worker's work on the store: move the journals into it, and keep it within its limits."""

import time
from collections.abc import Callable

from hermes_tracing.config.settings import Settings
from hermes_tracing.recording.collect import collect, live_journal_sizes, remove_leftovers, trim_journals
from hermes_tracing.recording.journal import LOST, Journal
from hermes_tracing.recording.runs import RunWatch
from hermes_tracing.store.database import open_store, read_note, write_note
from hermes_tracing.store.retention import enforce_limits
from hermes_tracing.store.tables.span_rows import LAST_FAILURE
from hermes_tracing.util.folder import Folder
from hermes_tracing.util.guard import warn_once

_SWEEP_SECONDS = 86_400
_LAST_SWEEP = "last_sweep"


class Storing:
    def __init__(self, folder: Folder, settings: Settings, journal: Journal, since_ns: int) -> None:
        self._folder = folder
        self._settings = settings
        self._journal = journal
        self._runs = RunWatch(folder, since_ns, is_metered=bool(settings.metrics))
        self._collected: object = None
        self._is_stuck = False

    def store_what_is_new(self, on_new_spans: Callable[[], None]) -> None:
        self._is_stuck = True
        self._journal.retry()
        sizes = live_journal_sizes(self._folder)
        if sizes is None or sizes != self._collected:
            collect(self._folder)
            self._collected = sizes
            on_new_spans()
        self._is_stuck = False
        self._runs.check()

    def clean_up(self, *, cannot_send: bool) -> int:
        """Returns how many spans were dropped before they had been sent."""
        if self._is_stuck:
            self._trim_journals()
        if not self._folder.store.exists():
            return 0
        with open_store(self._folder) as store:
            has_failed = cannot_send or read_note(store, LAST_FAILURE)
            is_sending = bool(self._settings.endpoint) and not has_failed
            unsent = enforce_limits(store, self._settings, is_sending=is_sending)
            # This lists every identity file, which is too slow to do every minute or in every short run.
            if abs(time.time() - read_note(store, _LAST_SWEEP, 0)) > _SWEEP_SECONDS:
                remove_leftovers(self._folder)
                write_note(store, _LAST_SWEEP, time.time())
        return unsent

    def _trim_journals(self) -> None:
        if lost := trim_journals(self._folder, self._settings.max_size_mb * 1e6):
            self._journal.append([LOST, lost])
            warn_once(
                f"trimmed {self._folder.path}",
                f"dropped {lost} spans that were waiting for the store, to stay within tracing.max_size_mb.",
            )
