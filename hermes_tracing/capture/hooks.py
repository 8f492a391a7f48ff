"""Register our plugin hooks with Hermes."""

from collections.abc import Callable, Mapping
from typing import Any

from hermes_tracing.capture import approvals, tool_calls
from hermes_tracing.hermes.home import PLUGIN_NAME

Hooks = Mapping[str, Callable[..., None]]

# The hooks that tracing uses. The first two give each tool call in a batch its own start and end time.
HOOKS: Hooks = {
    "pre_tool_call": tool_calls.before_tool,
    "post_tool_call": tool_calls.after_tool,
    "pre_approval_request": approvals.before_approval,
    "post_approval_response": approvals.after_approval,
}

_PREFIX = f"{__package__}."


def register(ctx: Any = None, hooks: Hooks = HOOKS) -> None:
    """Register the hooks that are missing. Without ``ctx``, build one as Hermes does for a plugin."""
    from hermes_cli import plugins

    for name, callback in hooks.items():
        if not is_registered(name, hooks):
            manifest = plugins.PluginManifest(name=PLUGIN_NAME, source="entrypoint")
            ctx = ctx or plugins.PluginContext(manifest, plugins.get_plugin_manager())
            ctx.register_hook(name, callback)


def is_registered(name: str, hooks: Hooks = HOOKS) -> bool:
    from hermes_cli.plugins import get_plugin_manager

    return hooks[name] in getattr(get_plugin_manager(), "_hooks", {}).get(name, ())


def wrap_threaded_hook_call(original: Callable[..., Any]) -> Callable[..., Any]:
    """Call our own hooks directly, where Hermes 0.22 would start a thread for each call to time it out.

    Our hooks never wait for anything, and the thread costs several times as much as they do. Other
    plugins' hooks keep their thread and their timeout.
    """

    def call_hook(*args: Any, **kwargs: Any) -> Any:
        match args:
            case (_, str(), callback, dict(payload), *_) if _is_ours(callback):
                return callback(**payload)
        return original(*args, **kwargs)

    def _is_ours(callback: object) -> bool:
        return str(getattr(callback, "__module__", "")).startswith(_PREFIX)

    return call_hook
