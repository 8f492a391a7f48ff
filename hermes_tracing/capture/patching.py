"""Put an observer around one of Hermes's functions.

An observer is a function that takes a ``Call``. It runs before Hermes's function. If it yields, the rest of
it runs afterwards, whether that function returned or raised. An error in an observer never reaches Hermes.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType, TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from hermes_tracing.capture.after_import import after_import
from hermes_tracing.util.guard import guard, warn_once

if TYPE_CHECKING:
    from hermes_tracing.config.settings import Settings

T = TypeVar("T")
Function = Callable[..., Any]
Observation = Iterator[None]
Observer = Callable[["Call"], Observation | None]

_MARK = "__hermes_tracing__"
_HERMES_MODULES = ("run_agent", "agent.", "tools.", "hermes_cli.", "gateway.", "plugins.", "hermes_plugins.")


class Call:
    """One call of a wrapped function. What it holds when the observer yields is what gets called."""

    __slots__ = ("_rest", "args", "error", "function", "kwargs", "result")

    def __init__(self, observer: Observer, function: Function, args: Any, kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.result: Any = None
        self.error: BaseException | None = None
        self._rest: Observation | None = None
        try:
            self._rest = observer(self)
            if self._rest:
                next(self._rest, None)
        except Exception as fault:
            guard.report(fault)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.error = error
        try:
            if self._rest:
                next(self._rest, None)
        except Exception as fault:
            guard.report(fault)
        # The error's traceback holds this object, and the cycle would keep the agent alive.
        self.error = self._rest = None

    def argument(self, position: int, name: str) -> Any:
        """Only the arguments that we need are read, because Hermes's signatures change. ``self`` is 0."""
        return self.args[position] if position < len(self.args) else self.kwargs.get(name)

    @property
    def instance(self) -> Any:
        return self.argument(0, "self")


def around(observer: Observer, original: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with Call(observer, original, args, kwargs) as call:
            call.result = call.function(*call.args, **call.kwargs)
        return call.result

    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        with Call(observer, original, args, kwargs) as call:
            call.result = await call.function(*call.args, **call.kwargs)
        return call.result

    return async_wrapper if inspect.iscoroutinefunction(original) else wrapper


@contextmanager
def bound(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class Patch(NamedTuple):
    module: str
    name: str
    """A function of that module, or ``Class.method``."""
    observer: Observer
    gives: str
    """What is lost without this patch."""
    optional: bool = False
    """Only some releases have the function, so its absence is not a fault."""
    needed: Callable[["Settings"], object] | None = None
    """For a feature that can be off. The patch then waits until a home has the feature on."""

    @property
    def label(self) -> str:
        return self.name if "." in self.name else f"{self.module}.{self.name}"


def of_agent(method: str, observer: Observer, gives: str, **options: Any) -> Patch:
    return Patch("run_agent", f"AIAgent.{method}", observer, gives, **options)


class Patcher:
    """Patches belong to the process, because all of its homes run the same Hermes."""

    def __init__(self) -> None:
        self.outcomes: dict[Patch, bool] = {}
        """Whether Hermes has the function of each patch that we have tried. ``doctor`` shows this."""
        self._waiting: set[Patch] = set()

    def apply(self, patches: Iterable[Patch]) -> None:
        """Apply each patch as soon as Hermes has imported its module. Repeating this changes nothing."""
        for patch in patches:
            if patch.needed:
                self._waiting.add(patch)
            else:
                after_import(patch.module, patch, functools.partial(self._wrap, patch))

    def apply_for(self, settings: "Settings") -> None:
        """Apply the patches of the features that these settings switch on."""
        for patch in self._waiting.copy():
            if patch.needed and patch.needed(settings):
                self.apply([patch._replace(needed=None)])
                self._waiting.discard(patch)

    def _wrap(self, patch: Patch, module: ModuleType) -> None:
        class_name, _, name = patch.name.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        original = getattr(owner, name, None) if owner else None
        self.outcomes[patch] = original is not None
        if original is None:
            if not patch.optional:
                warn_of_loss(patch.label, patch.gives)
        elif not getattr(original, _MARK, False):
            wrapper = functools.wraps(original)(around(patch.observer, original))
            setattr(wrapper, _MARK, True)
            # On a class, this also works for an inherited method: the base class is left alone.
            setattr(owner, name, wrapper)
            # What run_agent imports is patched for run_agent alone.
            if not class_name and patch.module != "run_agent":
                _replace_imported_copies(name, original, wrapper)


def warn_of_loss(label: str, gives: str) -> None:
    warn_once(label, f"this Hermes has no {label}, so we lose {gives}. The rest keeps working.")


def warn_of_bypass(action: str, patch: Patch) -> None:
    """For a function that is still there, which is all that ``doctor`` can check."""
    warn_once(patch.label, f"this Hermes {action} without {patch.label}, so we lose {patch.gives}.")


def _replace_imported_copies(name: str, original: Function, wrapper: Function) -> None:
    """Hermes's modules import functions by name. Which modules do so changes from release to release."""
    # Unlike list(), copy() cannot be interrupted by an import on another thread.
    for module_name, module in sys.modules.copy().items():
        if module_name.startswith(_HERMES_MODULES) and getattr(module, "__dict__", {}).get(name) is original:
            setattr(module, name, wrapper)


patcher = Patcher()
