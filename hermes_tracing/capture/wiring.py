"""Connect the recorders to the layers above them, which they cannot import."""

from hermes_tracing.recording.per_home import recorders
from hermes_tracing.recording.recorder import Recorder
from hermes_tracing.util.guard import guard


def connect() -> None:
    """Call this before the first recorder opens. Calling it again changes nothing."""
    guard.locate_fault_log = recorders.current_fault_log
    recorders.on_open = [_start_background_work]


def _start_background_work(recorder: Recorder) -> None:
    # Imported late, so that a Hermes which runs no agent never loads the store.
    from hermes_tracing.trajectories import upkeep

    upkeep.start(recorder.folder, recorder.settings.trajectory_days)
