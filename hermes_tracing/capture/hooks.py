"""The two plugin hooks that we use. They time each tool call within a batch."""

from typing import Any

from hermes_tracing.capture import tool_calls
from hermes_tracing.hermes.home import PLUGIN_NAME

HOOKS: dict[str, object] = {"pre_tool_call": tool_calls.before_tool, "post_tool_call": tool_calls.after_tool}


def register(ctx: Any = None) -> None:
    """Register those that are missing. Without ``ctx``, do as Hermes does for a plugin that it loads."""
    from hermes_cli import plugins

    for name, callback in HOOKS.items():
        if not is_registered(name):
            manifest = plugins.PluginManifest(name=PLUGIN_NAME, source="entrypoint")
            ctx = ctx or plugins.PluginContext(manifest, plugins.get_plugin_manager())
            ctx.register_hook(name, callback)


def is_registered(name: str) -> bool:
    from hermes_cli.plugins import get_plugin_manager

    return HOOKS[name] in getattr(get_plugin_manager(), "_hooks", {}).get(name, ())
