"""Tell a timeout from any other interruption. Hermes stops the agent in the same way for both."""

import sys
from itertools import islice
from traceback import walk_stack
from types import FrameType

from hermes_tracing.capture.patching import Call, of_agent
from hermes_tracing.capture.sessions.turns import turn_by_agent

_FRAMES_SEARCHED = 8


def _observe_interrupt(call: Call) -> None:
    if turn := turn_by_agent(call.instance):
        message = call.argument(1, "message")
        callers = islice(walk_stack(sys._getframe()), _FRAMES_SEARCHED)
        turn.has_timed_out |= any(_is_timing_out(frame, message) for frame, _ in callers)


def _is_timing_out(frame: FrameType, message: object) -> bool:
    module = str(frame.f_globals.get("__name__"))
    if module.startswith("cron."):
        return "timed out" in str(message)
    # A parent gives its subagent no reason, but it still holds the error that ended its wait.
    return module.startswith("tools.delegate_tool") and any(
        isinstance(value, TimeoutError) for value in frame.f_locals.values()
    )


_GIVES = "the error `timeout` of a subagent or a cron run"
PATCHES = (
    of_agent("interrupt", _observe_interrupt, _GIVES),
    of_agent("hard_interrupt", _observe_interrupt, _GIVES, optional=True),
)
