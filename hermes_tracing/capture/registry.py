"""Every place where we touch Hermes, and why. Hermes's hooks alone cannot tell who started an agent."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from hermes_tracing.capture import (
    agents,
    compression,
    hermes_files,
    hooks,
    hosts,
    model_calls,
    run_conversation,
    tool_calls,
)
from hermes_tracing.capture.after_import import after_import
from hermes_tracing.capture.closing_call import wrap_closing_call
from hermes_tracing.recording.per_home import recorders
from hermes_tracing.util.guard import guard, warn_once

Function = Callable[..., Any]

_MARK = "__hermes_tracing__"


class Seam(NamedTuple):
    name: str
    wrap: Callable[[Function], Function]
    gives: str
    """What is lost without it."""
    optional: bool = False
    """Some releases do without, and so do we."""


AGENT_METHODS = (
    Seam("__init__", agents.wrap_init, "a review's own id, and the parent of /background"),
    Seam("run_conversation", run_conversation.wrap_run_conversation, "all sessions and turns"),
    Seam("_spawn_background_review", agents.wrap_spawn_review, "a review's kind and its link to a turn"),
    Seam("_compress_context", compression.wrap_compress, "compress spans"),
    # Rather than the API hooks, which miss truncated replies, report no errors before 0.16, and make
    # Hermes copy the whole request for every call.
    Seam("_interruptible_api_call", model_calls.wrap_model_call, "chat spans of plain calls"),
    Seam("_interruptible_streaming_api_call", model_calls.wrap_model_call, "chat spans of streamed calls"),
    Seam("_handle_max_iterations", wrap_closing_call, "the chat span of the call at the iteration limit"),
    Seam("_execute_tool_calls", tool_calls.wrap_tool_batch, "tool spans"),
    Seam(
        "_save_session_log", hermes_files.wrap_save, "lineage in the files that Hermes writes", optional=True
    ),
)
JSON_WRITER = Seam(
    "atomic_json_write", hermes_files.wrap_json_write, "lineage in the files that Hermes writes"
)
COST_ESTIMATE = Seam("estimate_usage_cost", model_calls.wrap_cost_estimate, "the cost of model calls")

# Each seam's full name, and whether it was there to wrap. `doctor` shows this.
outcomes: dict[str, tuple[Seam, bool]] = {}


def attach(ctx: Any) -> None:
    """As a plugin: trace the homes that enable us."""
    home = hosts.current_home()
    recorders.enable(home)
    hooks.register(ctx)
    after_import("run_agent", wrap_hermes)
    if hosts.is_gateway():
        # A restarted gateway may sit idle for hours; what its predecessor left should not.
        recorders.for_home(home)
    elif hosts.is_batch_runner():
        recorders.deliver_for_children(home)


def attach_to_embedded() -> None:
    """For ``instrument()``: trace every home, whatever its config says."""
    try:
        import run_agent
    except ModuleNotFoundError as error:
        if error.name != "run_agent":
            raise
        raise ImportError("instrument() needs hermes-agent in this Python environment") from error
    recorders.instrumented = True
    with guard:
        wrap_hermes(run_agent)
        hooks.register()
        recorders.deliver_for_children(hosts.current_home())


def wrap_hermes(run_agent: ModuleType) -> None:
    agent_class = getattr(run_agent, "AIAgent", None)
    for seam in AGENT_METHODS:
        _wrap(agent_class, "AIAgent", seam)
    if hasattr(agent_class, "_save_session_log"):
        _wrap(run_agent, "run_agent", JSON_WRITER)
    _wrap_cost_estimate()


def _wrap_cost_estimate() -> None:
    pricing = sys.modules.get("agent.usage_pricing")
    original = getattr(pricing, COST_ESTIMATE.name, None)
    if not _wrap(pricing, "agent.usage_pricing", COST_ESTIMATE):
        return
    # The turn loop imports it by name, and moves from module to module between releases.
    for name, module in list(sys.modules.items()):
        is_hermes = name == "run_agent" or name.startswith("agent.")
        if is_hermes and getattr(module, "__dict__", {}).get(COST_ESTIMATE.name) is original:
            setattr(module, COST_ESTIMATE.name, getattr(pricing, COST_ESTIMATE.name))


def _wrap(owner: object, owner_name: str, seam: Seam) -> bool:
    """The wrapper goes on ``owner`` even if the method is inherited. True if it was put there just now."""
    label = f"{owner_name}.{seam.name}"
    original = getattr(owner, seam.name, None) if owner is not None else None
    outcomes[label] = seam, original is not None
    if original is None:
        if not seam.optional:
            warn_once(label, f"this Hermes has no {label}, so we lose {seam.gives}. The rest keeps working.")
        return False
    if getattr(original, _MARK, False):
        return False
    with guard:
        wrapper = functools.wraps(original)(seam.wrap(original))
        setattr(wrapper, _MARK, True)
        setattr(owner, seam.name, wrapper)
    return True
