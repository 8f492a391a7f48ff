"""The patches and hooks that a Hermes before 0.22 needs, beside those of every release."""

from hermes_tracing.capture.legacy import auxiliary, closing_call, skills, tools
from hermes_tracing.capture.patching import Patch
from hermes_tracing.capture.sessions import causes, compression
from hermes_tracing.capture.skills import staged
from hermes_tracing.capture.tools import calls as tool_calls
from hermes_tracing.capture.tools import propagation

# Some of these releases already have these functions, and some have yet to lose the last.
_IN_SOME_RELEASES = (
    *compression.ADOPTION_PATCHES,
    *causes.RECENT_PATCHES,
    staged.APPROVAL,
    propagation.SCRIPT_ENVIRONMENT._replace(module="tools.code_execution_tool"),
    causes.NOTIFICATION_TEXT._replace(module="cli", name="_format_process_notification"),
)
PATCHES = (
    *auxiliary.PATCHES,
    *closing_call.PATCHES,
    *skills.PATCHES,
    *(patch._replace(optional=True) for patch in _IN_SOME_RELEASES),
)
HOOKS = tools.HOOKS


def patches() -> tuple[Patch, ...]:
    return PATCHES if tool_calls.EXECUTION.is_offered() else (*PATCHES, tools.WITHOUT_MIDDLEWARE)
