"""Loads of skills and approved edits before 0.22, which has hooks for them."""

from hermes_tracing.capture.patching import Call, Observation, Patch
from hermes_tracing.capture.skills import loads, staged
from hermes_tracing.capture.skills.calls import watching


def _observe_use(call: Call) -> None:
    loads.note_load(call.argument(0, "skill_name"))


def _observe_approval(call: Call) -> Observation:
    tool = "memory" if call.argument(0, "subsystem") == "memory" else "skill_manage"
    record = call.argument(1, "rec")
    arguments = record.get("payload")
    if span := staged.start(record, tool, arguments):
        with watching(span, tool, arguments, None):
            yield
        staged.end(span, tool, arguments, is_applied=bool(call.result and call.result[0]))


PATCHES = (
    Patch("tools.skill_usage", "bump_use", _observe_use, loads.GIVES),
    Patch(
        staged.MODULE,
        staged.APPLY,
        _observe_approval,
        "the edits that are applied on approval",
        optional=True,
    ),
)
