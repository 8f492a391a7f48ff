"""The list of everything that we change in a running Hermes, and the code that applies it.

Hermes's hooks alone cannot tell which agent started which, so we patch it in memory. docs/hermes.md has the
same list for users.
"""

import functools
import sys
from collections.abc import Callable, Iterable
from enum import Enum
from types import ModuleType
from typing import Any, NamedTuple

from hermes_tracing.capture import (
    agents,
    auxiliary_calls,
    callers,
    causes,
    closing_call,
    compression,
    continuations,
    hermes_files,
    hooks,
    hosts,
    model_calls,
    propagation,
    run_conversation,
    served_sessions,
    streams,
    tool_calls,
    tool_dispatch,
    untraced,
)
from hermes_tracing.capture.after_import import after_import
from hermes_tracing.capture.arguments import Function
from hermes_tracing.recording.per_home import recorders
from hermes_tracing.util.guard import guard, warn_once

_MARK = "__hermes_tracing__"


class Kind(Enum):
    WRAPPER = "this module replaces the function with a wrapper, for the life of the process"
    TEMPORARY = "the method is shadowed on one agent object, for the length of one call"
    OTHER = "an assignment made elsewhere, which needs nothing from Hermes"


class Patch(NamedTuple):
    owner: str
    """The class or module that has the attribute."""
    name: str
    gives: str
    """What is lost without this patch."""
    wrap: Callable[[Function], Function] | None = None
    kind: Kind = Kind.WRAPPER
    optional: bool = False
    """Only some releases have or need the attribute, so its absence is not a fault."""

    @property
    def label(self) -> str:
        return f"{self.owner}.{self.name}"


_AGENT = "AIAgent"
_PRICING = "agent.usage_pricing"
_COMPRESSION = "agent.conversation_compression"
_PLUGIN_MANAGER = "PluginManager"
_HERMES_FILES = "lineage in the files that Hermes writes"
_CLOSING_CALL = "the chat span of the call at the iteration limit"
_STREAM_ATTEMPTS = "a chat span for each attempt at a streamed call"
_AUXILIARY = "agent.auxiliary_client"
_AUXILIARY_CALLS = "chat spans of auxiliary calls"
_AUXILIARY_ATTEMPTS = "a chat span for each attempt at an auxiliary call"
_GOAL_JUDGE = "chat spans of the goal judge"
_SHARED_CONTEXT = "share_context during a request to the model"
_GATEWAY = "GatewayRunner"
_NOTIFICATIONS = "the cause of a turn that a process or a delegation began"
_REPEATED_PROMPTS = "the cause of a turn that /heartbeat or /loop began"

# The module of each class that we patch. Any other owner is itself a module.
_MODULE_OF_CLASS = {
    _PLUGIN_MANAGER: "hermes_cli.plugins",
    _GATEWAY: "gateway.run",
    "BaseEnvironment": "tools.environments.base",
    "ClientSession": "mcp.client.session",
    "ProcessRegistry": "tools.process_registry",
    "GoalManager": "hermes_cli.goals",
    "HeartbeatManager": "hermes_cli.heartbeat",
    "LoopManager": "hermes_cli.loops",
}
_HERMES_MODULES = ("run_agent", "agent.", "tools.", "hermes_cli.", "gateway.", "plugins.", "hermes_plugins.")

_TURNS = Patch(_AGENT, "run_conversation", "all sessions and turns", run_conversation.wrap_run_conversation)

# A host may call these before it first imports run_agent.
_BEFORE_TURNS = (
    Patch(
        _GATEWAY, "_prepare_inbound_message_text", "the sender of a chat's turn", causes.wrap_prepare_message
    ),
    Patch(_GATEWAY, "_inject_watch_notification", _NOTIFICATIONS, causes.wrap_inject_notification),
    Patch("GoalManager", "next_continuation_prompt", "the cause of a goal's turns", causes.wrap_goal_prompt),
    *(
        Patch(owner, name, gives, wrap, optional=True)
        for owner, name, gives, wrap in (
            (
                "tools.process_registry",
                "format_process_notification",
                _NOTIFICATIONS,
                causes.wrap_format_notification,
            ),
            ("cli", "_format_process_notification", _NOTIFICATIONS, causes.wrap_format_notification),
            ("HeartbeatManager", "due_prompt", _REPEATED_PROMPTS, causes.wrap_scheduled_prompt),
            ("LoopManager", "fire_tick", _REPEATED_PROMPTS, causes.wrap_scheduled_prompt),
        )
    ),
)

PATCHES = (
    *_BEFORE_TURNS,
    Patch(_AGENT, "__init__", "a review's own id, and the parent of /background", agents.wrap_init),
    _TURNS,
    Patch(
        _AGENT, "_spawn_background_review", "a review's kind and its link to a turn", agents.wrap_spawn_review
    ),
    Patch(_AGENT, "_compress_context", "compress spans", compression.wrap_compress),
    # Hermes's API hooks would not do: they miss truncated replies, report no errors before 0.16, and make
    # Hermes copy the whole request for every call.
    Patch(_AGENT, "_interruptible_api_call", "chat spans of plain calls", model_calls.wrap_model_call),
    Patch(
        _AGENT,
        "_interruptible_streaming_api_call",
        "chat spans of streamed calls",
        model_calls.wrap_streamed_call,
    ),
    Patch(_AGENT, "_create_request_openai_client", _SHARED_CONTEXT, model_calls.wrap_request_client),
    Patch(
        _AGENT,
        "_create_request_anthropic_client",
        _SHARED_CONTEXT,
        model_calls.wrap_request_client,
        optional=True,
    ),
    Patch(_AGENT, "_stream_diag_capture_response", "the time to the first chunk", streams.wrap_stream_opened),
    Patch(_AGENT, "_emit_stream_drop", _STREAM_ATTEMPTS, streams.wrap_stream_dropped),
    Patch(_AGENT, "_run_codex_stream", _STREAM_ATTEMPTS, streams.wrap_responses_stream),
    Patch(_AUXILIARY, "call_llm", _AUXILIARY_CALLS, auxiliary_calls.wrap_call),
    Patch(_AUXILIARY, "async_call_llm", _AUXILIARY_CALLS, auxiliary_calls.wrap_async_call),
    Patch(_AUXILIARY, "_build_call_kwargs", _AUXILIARY_CALLS, auxiliary_calls.wrap_build_request),
    Patch(_AUXILIARY, "_validate_llm_response", _AUXILIARY_CALLS, auxiliary_calls.wrap_validate_reply),
    *(
        Patch(_AUXILIARY, name, gives, wrap, optional=True)
        for name, gives, wrap in (
            ("_is_transient_transport_error", _AUXILIARY_ATTEMPTS, auxiliary_calls.wrap_error_check),
            ("_relay_sync_completion", _AUXILIARY_ATTEMPTS, auxiliary_calls.wrap_attempt),
            ("_relay_async_completion", _AUXILIARY_ATTEMPTS, auxiliary_calls.wrap_async_attempt),
            ("get_text_auxiliary_client", _GOAL_JUDGE, auxiliary_calls.wrap_get_client),
        )
    ),
    Patch("agent.title_generator", "auto_title_session", "chat spans of titles", served_sessions.wrap_title),
    Patch("GoalManager", "evaluate_after_turn", _GOAL_JUDGE, served_sessions.wrap_goal_check),
    Patch(_AGENT, "_handle_max_iterations", _CLOSING_CALL, closing_call.wrap_closing_call),
    *(Patch(_AGENT, name, _CLOSING_CALL, kind=Kind.TEMPORARY) for name in closing_call.SHADOWED_METHODS),
    Patch(_AGENT, "_execute_tool_calls", "tool spans", tool_calls.wrap_tool_batch),
    Patch(_AGENT, "_repair_tool_call", "spans of calls to unknown tools", tool_calls.wrap_repair_tool_name),
    Patch(
        "model_tools", "handle_function_call", "spans of a script's tool calls", tool_dispatch.wrap_dispatch
    ),
    Patch("BaseEnvironment", "_wrap_command", "the trace in a command", propagation.wrap_command_script),
    Patch(
        "ProcessRegistry", "spawn_local", "the trace in a background command", propagation.wrap_spawn_process
    ),
    *(
        Patch(
            owner,
            "_scrub_child_env",
            "the trace in a script",
            propagation.wrap_script_environment,
            optional=True,
        )
        for owner in ("tools.code_execution_tool", "tools.code_execution_env")
    ),
    Patch("ClientSession", "call_tool", "the trace in an MCP server", propagation.wrap_mcp_call),
    Patch(_AGENT, "_save_session_log", _HERMES_FILES, hermes_files.wrap_save, optional=True),
    Patch("run_agent", "atomic_json_write", _HERMES_FILES, hermes_files.wrap_json_write),
    Patch(_PRICING, "estimate_usage_cost", "the cost of model calls", model_calls.wrap_cost_estimate),
    Patch(
        _COMPRESSION,
        "recover_rotated_compression_session",
        "the start time of a turn that may move to a continuation",
        continuations.wrap_recover_session,
        optional=True,
    ),
    Patch(
        _COMPRESSION,
        "_adopt_live_compression_child",
        "telling a move to a continuation from a new split",
        continuations.wrap_adopt,
        optional=True,
    ),
    Patch(
        _PLUGIN_MANAGER,
        "_run_hook_callback_bounded",
        "running our hooks without a new thread for each call",
        hooks.wrap_threaded_hook_call,
        optional=True,
    ),
    # In hermes_files.py, recording/lifetime.py and after_import.py, in that order.
    Patch(_AGENT, "session_log_file", "a file for each session on Hermes 0.13 and 0.14", kind=Kind.OTHER),
    Patch("os", "_exit", "sending the last spans when Hermes skips atexit", kind=Kind.OTHER),
    Patch("sys", "meta_path", "patching modules that Hermes imports after loading us", kind=Kind.OTHER),
)

# For each patch that we have tried, by label: whether Hermes has its target. `doctor` shows this.
outcomes: dict[str, tuple[Patch, bool]] = {}


def attach(ctx: Any) -> None:
    """Attach as a plugin, which traces only the homes that enable us."""
    home = hosts.current_home()
    recorders.enable(home)
    callers.calling_agent()  # Read now, before this process can start another.
    hooks.register(ctx)
    _patch_after_import(_BEFORE_TURNS)
    after_import("run_agent", patch_hermes)
    hooks.register(ctx, CHECK_HOOKS)
    if hosts.is_gateway():
        # A restarted gateway may be idle for hours. Send what the previous process left without waiting.
        recorders.for_home(home)
    elif hosts.is_batch_runner():
        recorders.deliver_for_children(home)


def attach_to_embedded() -> None:
    """Attach for ``instrument()``, which traces every home whatever its config says."""
    try:
        import run_agent
    except ModuleNotFoundError as error:
        if error.name != "run_agent":
            raise
        raise ImportError("instrument() needs hermes-agent in this Python environment") from error
    recorders.instrumented = True
    with guard:
        patch_hermes(run_agent)
        hooks.register()
        hooks.register(hooks=CHECK_HOOKS)
        recorders.deliver_for_children(hosts.current_home())


def patch_hermes(run_agent: ModuleType) -> None:
    """Apply every patch that is not yet in place. Calling this again changes nothing."""
    agent_class = getattr(run_agent, _AGENT, None)
    if not hasattr(agent_class, _TURNS.name):
        # No other patch is of use without turns. _check_attached warns, once, when a turn starts.
        outcomes[_TURNS.label] = _TURNS, False
        return
    _patch(_AGENT, agent_class)
    if hasattr(agent_class, "_save_session_log"):
        _patch("run_agent", run_agent)
    _patch_after_import(PATCHES)


def _patch_after_import(patches: Iterable[Patch]) -> None:
    owners = {patch.owner for patch in patches if patch.kind is Kind.WRAPPER} - {_AGENT, "run_agent"}
    for module_name in sorted({_MODULE_OF_CLASS.get(owner, owner) for owner in owners}):
        after_import(module_name, functools.partial(_patch_module, module_name))


def _patch_module(module_name: str, module: ModuleType) -> None:
    _patch(module_name, module)
    for class_name, its_module in _MODULE_OF_CLASS.items():
        if its_module == module_name:
            _patch(class_name, getattr(module, class_name, None))


def _check_attached(**_: object) -> None:
    """Hermes calls this hook in every turn, even if we found nothing to patch."""
    with guard:
        is_attached = _TURNS.label in outcomes and outcomes[_TURNS.label][1]
        untraced.check(is_attached)


# Registered beside hooks.HOOKS. Tracing itself does not need it.
CHECK_HOOKS: hooks.Hooks = {"pre_llm_call": _check_attached}


def _patch(owner_name: str, owner: object) -> None:
    for patch in PATCHES:
        if patch.owner != owner_name or patch.kind is Kind.OTHER:
            continue
        original = getattr(owner, patch.name, None) if owner is not None else None
        outcomes[patch.label] = patch, original is not None
        if original is None:
            if not patch.optional:
                message = f"this Hermes has no {patch.label}, so we lose {patch.gives}."
                warn_once(patch.label, f"{message} The rest keeps working.")
        elif patch.wrap and not getattr(original, _MARK, False):
            with guard:
                wrapper = functools.wraps(original)(patch.wrap(original))
                setattr(wrapper, _MARK, True)
                # On a class, this also works for an inherited method: the base class is left alone.
                setattr(owner, patch.name, wrapper)
                if isinstance(owner, ModuleType) and owner_name != "run_agent":
                    _replace_imported_copies(patch.name, original, wrapper)


def _replace_imported_copies(name: str, original: Function, wrapper: Function) -> None:
    """Hermes's modules import functions by name. Which modules do so changes from release to release."""
    # Unlike list(), copy() cannot be interrupted by an import on another thread.
    for module_name, module in sys.modules.copy().items():
        if module_name.startswith(_HERMES_MODULES) and getattr(module, "__dict__", {}).get(name) is original:
            setattr(module, name, wrapper)
