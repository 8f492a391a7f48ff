"""Time our trajectory writer and Hermes's own on the same growing history."""

import sysconfig
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

from benchmarks.probes.reporting import report
from hermes_tracing.capture import own_files
from hermes_tracing.capture.agents import identify
from hermes_tracing.demo.agents import new_agent

_HISTORY_BYTES = 1_000_000
_MESSAGE_BYTES = 4000
_WRITES = 5


def _code_messages() -> list[dict[str, Any]]:
    """Real code: the standard library's."""
    code = ""
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        code += path.read_text(errors="replace")
    starts = range(0, _HISTORY_BYTES + _WRITES * _MESSAGE_BYTES, _MESSAGE_BYTES)
    roles = ("user", "assistant")
    return [{"role": roles[i % 2], "content": code[at : at + _MESSAGE_BYTES]} for i, at in enumerate(starts)]


def main() -> None:
    messages = _code_messages()
    ours, theirs = new_agent(session_id="ours"), new_agent(session_id="theirs")
    theirs._session_json_enabled = True
    # Hermes would skip every write that is shorter than the file of an earlier run.
    (theirs.logs_dir / "session_theirs.json").unlink(missing_ok=True)
    traced = identify(ours)
    assert traced
    our_times, their_times = [], []
    for length in range(len(messages) - _WRITES, len(messages) + 1):
        history = messages[:length]
        start = perf_counter()
        own_files.save(ours, traced, history)
        our_times.append(perf_counter() - start)
        start = perf_counter()
        type(theirs)._save_session_log.__wrapped__(theirs, history)
        their_times.append(perf_counter() - start)
    assert all(path.stat().st_size > _HISTORY_BYTES for path in ours.logs_dir.glob("session_*"))
    assert len(list(ours.logs_dir.glob("session_*"))) == 2
    report(first=our_times[0], later=median(our_times[1:]), hermes=median(their_times[1:]))


if __name__ == "__main__":
    main()
