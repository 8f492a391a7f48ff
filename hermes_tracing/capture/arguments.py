"""Read one argument of a wrapped call. Wrappers pass all arguments on, as Hermes's signatures change."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

Function = Callable[..., Any]


def argument(args: Sequence[Any], kwargs: Mapping[str, Any], position: int, name: str) -> Any:
    return args[position] if position < len(args) else kwargs.get(name)
