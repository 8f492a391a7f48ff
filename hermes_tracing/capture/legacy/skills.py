"""Loads of skills before 0.22, which has a hook for them."""

from hermes_tracing.capture.patching import Call, Patch
from hermes_tracing.capture.skills import loads


def _observe_use(call: Call) -> None:
    loads.note_load(call.argument(0, "skill_name"))


PATCHES = (Patch("tools.skill_usage", "bump_use", _observe_use, loads.GIVES),)
