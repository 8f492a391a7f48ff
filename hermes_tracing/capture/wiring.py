"""Connect the recorders to the layers above them, which they cannot import."""

import threading
import time
from contextlib import suppress

from hermes_tracing.recording.per_home import recorders
from hermes_tracing.recording.recorder import Recorder
from hermes_tracing.util import clock
from hermes_tracing.util.folder import Folder
from hermes_tracing.util.fork_gate import holding_forks
from hermes_tracing.util.guard import guard

# The first wait keeps the comparison out of short runs.
FIRST_COMPARISON_SECONDS = 60.0
COMPARISON_SECONDS = 300.0


def connect() -> None:
    """Call this before the first recorder opens. Calling it again changes nothing."""
    guard.locate_fault_log = recorders.current_fault_log
    recorders.on_open = [_start_background_work]


def _start_background_work(recorder: Recorder) -> None:
    # Imported late, so that a Hermes which runs no agent never loads the store.
    from hermes_tracing.trajectories import upkeep

    upkeep.start(recorder.folder, recorder.settings.trajectory_days)
    with suppress(RuntimeError):  # no new threads while the interpreter shuts down
        name = "hermes-tracing-comparison"
        threading.Thread(target=_keep_comparing, args=[recorder.folder], name=name, daemon=True).start()


def _keep_comparing(folder: Folder) -> None:
    guard.fault_log_here.set(folder.faults)
    since_ns = clock.now_ns() - clock.DAY
    time.sleep(FIRST_COMPARISON_SECONDS)
    while True:
        began_ns = clock.now_ns()
        with guard, holding_forks():
            from hermes_tracing.history import comparison

            comparison.warn_of_disagreements(folder, since_ns)
        # A minute more, for the turns that had ended but were not yet in the store.
        since_ns = began_ns - clock.MINUTE
        time.sleep(COMPARISON_SECONDS)
