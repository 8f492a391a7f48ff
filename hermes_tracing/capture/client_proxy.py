"""Observe the requests that Hermes sends directly through an OpenAI client."""

from collections.abc import Callable
from typing import Any

from hermes_tracing.capture.arguments import Function


def with_create_wrapped(client: object, wrap: Callable[[Function], Function]) -> Any:
    """An object that behaves like the client, except that ``chat.completions.create`` is wrapped."""
    return _Proxy(client, ("chat", "completions", "create"), wrap)


class _Proxy:
    def __init__(self, target: object, path: tuple[str, ...], wrap: Callable[[Function], Function]) -> None:
        self.__target, self.__path, self.__wrap = target, path, wrap

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__target, name)
        if name != self.__path[0]:
            return value
        return _Proxy(value, self.__path[1:], self.__wrap) if self.__path[1:] else self.__wrap(value)
