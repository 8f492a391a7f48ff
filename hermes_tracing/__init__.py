"""Session lineage for Hermes Agent. ``instrument`` and ``session`` are the whole public API.

This folder is also a Hermes plugin folder, for which Hermes calls ``register``.
"""

import importlib.util
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hermes_tracing.api import instrument, session

__all__ = ["instrument", "session"]

_NAME = "hermes_tracing"


def register(ctx: Any) -> None:
    """Start tracing. Hermes calls this when it loads the plugin from a folder."""
    _import_by_name()
    importlib.import_module(f"{_NAME}.plugin").register(ctx)


def _import_by_name() -> None:
    """Make this folder importable as ``hermes_tracing``, which is how its modules import each other.

    Hermes imports a plugin folder under a name of its own choosing. If another copy has already been
    imported (from pip, or from another profile), that copy stays, so that each call is traced once.
    """
    if _NAME in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(_NAME, os.path.abspath(__file__))
    assert spec and spec.loader
    package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    sys.modules.setdefault(_NAME, package)


def __getattr__(name: str) -> Any:
    # Imported on first use, to keep Hermes's start-up and our commands fast.
    if name in __all__:
        return getattr(importlib.import_module(f"{_NAME}.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
