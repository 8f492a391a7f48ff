"""Check what the processes that send have left on disk: a stalled lock, and the endpoint's own words."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hermes_tracing.doctor.finding import Finding, warning
from hermes_tracing.export.sender import LAST_REJECTION
from hermes_tracing.export.sender_lock import SenderLock
from hermes_tracing.model.lineage import NewerFormatError
from hermes_tracing.settings import Settings
from hermes_tracing.store.database import StoreError, read_note, read_store
from hermes_tracing.util.folder import Folder


def check_senders(home: Path, settings: Settings) -> Iterator[Finding]:
    folder = Folder(home)
    # The storage check reports a folder or store that cannot be used.
    with suppress(OSError, StoreError, NewerFormatError):
        if SenderLock(folder.sender_lock, settings.timeout).has_stalled_holder():
            yield warning(
                "sender",
                "A process stopped in the middle of sending, probably by Ctrl-Z. The others send without it.",
                "Resume it with `fg`, or end it.",
            )
        with read_store(folder) as store:
            reason = read_note(store, LAST_REJECTION)
        if reason:
            message = f"When the endpoint last rejected spans, it said: {reason}"
            yield warning("rejection", message, "Correct that at the endpoint or in the settings.", reason)
