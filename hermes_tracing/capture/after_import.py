"""Run something as soon as a module has been imported, even if its import is already under way.

Hermes usually discovers plugins halfway through importing ``run_agent``, when ``AIAgent`` does not exist
yet. Ordinary import hooks come too late for that. What remains is the flag that the import system clears
on a module's spec once the module has run, so that is what we watch.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from hermes_tracing.util.guard import guard


def after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    """``action`` may run more than once."""
    module = sys.modules.get(name)
    if module is None:
        if not any(isinstance(finder, _Watcher) and finder.name == name for finder in sys.meta_path):
            sys.meta_path.insert(0, _Watcher(name, action))
        return
    spec = module.__spec__
    if spec and getattr(spec, "_initializing", False):
        _watch(spec, action)
    # Asked again, since the import may have ended on another thread meanwhile.
    if not getattr(spec, "_initializing", False):
        action(module)


def _watch(spec: ModuleSpec, action: Callable[[ModuleType], None]) -> None:
    class WatchedSpec(ModuleSpec):
        def __setattr__(self, name: str, value: object) -> None:
            # After a failed import the module is gone again.
            if name == "_initializing" and not value and self.name in sys.modules:
                with guard:
                    action(sys.modules[self.name])
            super().__setattr__(name, value)

    spec.__class__ = WatchedSpec


class _Watcher:
    """Finds nothing itself. It stays in ``sys.meta_path``, which other threads may be walking."""

    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self.name = name
        self._action = action

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None, /
    ) -> ModuleSpec | None:
        if fullname != self.name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(fullname, path, target):
                with guard:
                    _watch(spec, self._action)
                return spec
        return None
