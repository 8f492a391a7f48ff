"""Run a function as soon as a module has been imported, even if its import is already under way.

Hermes usually discovers plugins halfway through importing ``run_agent``, when ``AIAgent`` does not exist
yet. An import hook installed at that point is never called. Instead we watch the ``_initializing`` flag on
the module's spec, which the import system clears when the module has finished running.
"""

import sys
from collections.abc import Callable, Hashable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from hermes_tracing.util.guard import guard

Action = Callable[[ModuleType], None]


def after_import(name: str, key: Hashable, action: Action) -> None:
    """Call ``action`` with the module, now or when its import ends. It may be called more than once.

    It replaces an earlier action with the same ``key``.
    """
    _watcher.actions.setdefault(name, {})[key] = action
    module = sys.modules.get(name)
    if module is None:
        if _watcher not in sys.meta_path:
            sys.meta_path.insert(0, _watcher)
        return
    spec = module.__spec__
    if spec and getattr(spec, "_initializing", False):
        spec.__class__ = _WatchedSpec
    # Check again, because another thread may have finished the import in the meantime.
    if not getattr(spec, "_initializing", False):
        with guard:
            action(module)


class _WatchedSpec(ModuleSpec):
    def __setattr__(self, name: str, value: object) -> None:
        # If the import failed, the module has been removed from sys.modules.
        if name == "_initializing" and not value and self.name in sys.modules:
            # Other threads wait for the module until the flag is cleared, so none sees it unpatched.
            actions, done = _watcher.actions[self.name], set[Hashable]()
            while keys := [key for key in actions.copy() if key not in done]:  # An action may add more.
                done.update(keys)
                for key in keys:
                    with guard:
                        actions[key](sys.modules[self.name])
        super().__setattr__(name, value)


class _Watcher:
    """An import finder that asks the other finders for certain modules' specs, and then watches those.

    It is never removed from ``sys.meta_path``, because other threads may be iterating over that list.
    """

    def __init__(self) -> None:
        self.actions: dict[str, dict[Hashable, Action]] = {}

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None, /
    ) -> ModuleSpec | None:
        if fullname not in self.actions:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if not hasattr(finder, "find_spec"):
                # A legacy finder, which only has find_module. Skip it, as Python does from 3.12.
                continue
            if spec := finder.find_spec(fullname, path, target):
                with guard:
                    spec.__class__ = _WatchedSpec
                return spec
        return None


_watcher = _Watcher()
