"""Observe the requests that Hermes sends directly through an OpenAI client."""

from typing import Any

from hermes_tracing.capture.patching import Observer, around


def with_create_observed(client: object, observer: Observer) -> Any:
    """An object that behaves like the client, except that ``chat.completions.create`` is observed."""
    return _Proxy(client, ("chat", "completions", "create"), observer)


class _Proxy:
    def __init__(self, target: object, path: tuple[str, ...], observer: Observer) -> None:
        self.__target, self.__path, self.__observer = target, path, observer

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__target, name)
        if name != self.__path[0]:
            return value
        rest = self.__path[1:]
        return _Proxy(value, rest, self.__observer) if rest else around(self.__observer, value)
