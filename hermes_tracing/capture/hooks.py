"""Register observers through Hermes's plugin API, as hooks or as middleware."""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from hermes_tracing.capture.patching import Call, Function, Observer, around, warn_of_loss
from hermes_tracing.hermes.home import PLUGIN_NAME


class Hook(NamedTuple):
    """The observer finds Hermes's payload in ``call.kwargs``."""

    name: str
    observer: Observer
    gives: str
    """What is lost without this hook."""
    optional: bool = False
    """Only some releases have it, so its absence is not a fault."""
    is_middleware: bool = False
    """Middleware surrounds the work that it is named after, as a patch does."""

    def is_offered(self) -> bool:
        from hermes_cli import plugins

        return self.name in getattr(plugins, "VALID_MIDDLEWARE" if self.is_middleware else "VALID_HOOKS", ())

    def is_registered(self, *, if_unknown: bool) -> bool:
        """Hermes has no public way to list the callbacks of a hook."""
        from hermes_cli.plugins import get_plugin_manager

        callbacks = getattr(get_plugin_manager(), "_middleware" if self.is_middleware else "_hooks", None)
        return if_unknown if callbacks is None else _callback(self) in callbacks.get(self.name, ())


# Every hook that we have asked for, and whether Hermes offers it. `doctor` shows this.
outcomes: dict[Hook, bool] = {}


def register(hooks: Iterable[Hook], ctx: Any = None) -> None:
    """Register the hooks that are missing. Without ``ctx``, build one as Hermes does for a plugin."""
    for hook in hooks:
        outcomes[hook] = hook.is_offered()
        if not outcomes[hook]:
            if not hook.optional:
                warn_of_loss(f"hook {hook.name}", hook.gives)
        elif not hook.is_registered(if_unknown=False):
            ctx = ctx or _new_context()
            (ctx.register_middleware if hook.is_middleware else ctx.register_hook)(hook.name, _callback(hook))


def restore() -> None:
    """Hermes clears all hooks when it rediscovers plugins, and only an enabled plugin is loaded again."""
    register([hook for hook in outcomes.copy() if outcomes[hook] and not hook.is_registered(if_unknown=True)])


def error_of(call: Call) -> BaseException | None:
    """Hermes hands middleware an error inside a wrapper of its own."""
    is_wrapped = type(call.error).__module__ == "hermes_cli.middleware"
    return call.error.__cause__ if call.error and is_wrapped else call.error


def _new_context() -> Any:
    from hermes_cli import plugins

    manifest = plugins.PluginManifest(name=PLUGIN_NAME, source="entrypoint")
    return plugins.PluginContext(manifest, plugins.get_plugin_manager())


@cache
def _callback(hook: Hook) -> Function:
    def go_on(**payload: Any) -> Any:
        # A hook must return None, because Hermes acts on any other value.
        return payload["next_call"]() if hook.is_middleware else None

    return around(hook.observer, go_on)
