"""Report turns that our patches cannot see, so that tracing is never silently off."""

from hermes_tracing.capture import host
from hermes_tracing.capture.hooks import Hook
from hermes_tracing.capture.patching import Call, patcher
from hermes_tracing.capture.sessions.turns import TURNS, current_turn, is_left_out
from hermes_tracing.util.folder import Folder
from hermes_tracing.util.guard import report_once

_METHOD = "run_agent.AIAgent.run_conversation"
_UPDATE = "Update hermes-tracing, or go back to the Hermes release that worked."


def check_turn(call: Call) -> None:
    """Call this as a turn begins, from a hook or middleware. Hermes calls those whatever we have patched."""
    turn = current_turn()
    if is_left_out.get() or (turn and turn.agent.session_id == call.kwargs.get("session_id")):
        return
    if host.is_run_agent_script():
        # The script's AIAgent belongs to __main__, so patching the module run_agent misses it.
        problem = "nothing is traced, because Hermes was started as `python run_agent.py`."
        fix = "Start it with the `hermes` command."
    elif patcher.outcomes.get(TURNS):
        problem, fix = f"some turns are not traced, because this Hermes runs them without {_METHOD}.", _UPDATE
    else:
        problem, fix = f"nothing is traced, because this Hermes runs turns without {_METHOD}.", _UPDATE
    # `hermes -z` turns logging off, and `doctor` cannot see into other processes, so it reads this file.
    report_once(Folder(host.current_home()).faults, f"{problem} {fix}")


HOOKS = (Hook("pre_llm_call", check_turn, "the warning about turns that are not traced"),)
