"""The call with which Hermes asks for a last answer at the iteration limit. It bypasses the turn loop."""

from collections.abc import Callable
from typing import Any

from hermes_tracing.capture.model_calls import wrap_model_call
from hermes_tracing.capture.turn import Turn, turn_of
from hermes_tracing.model import names
from hermes_tracing.util.guard import guard

Function = Callable[..., Any]

_SENDERS = {"anthropic_messages": "_anthropic_messages_create", "codex_responses": "_run_codex_stream"}
_CLIENT_GETTER = "_ensure_primary_openai_client"


def wrap_closing_call(original: Function) -> Function:
    def close_turn(agent: Any, *args: Any, **kwargs: Any) -> Any:
        shadowed = None
        with guard:
            if turn := turn_of(agent):
                shadowed = _shadow_sender(turn)
        try:
            return original(agent, *args, **kwargs)
        finally:
            if shadowed:
                vars(agent).pop(shadowed, None)

    return close_turn


def _shadow_sender(turn: Turn) -> str | None:
    """On this agent alone, and for this call alone: the turn loop and other threads use these methods too."""
    agent = turn.agent
    name = _SENDERS.get(agent.api_mode, _CLIENT_GETTER)
    if name in vars(agent) or not (method := getattr(agent, name, None)):
        return None

    def get_client(*args: Any, **kwargs: Any) -> Any:
        return _Detour(method(*args, **kwargs), ("chat", "completions", "create"), observe_create)

    def observe_create(create: Function) -> Function:
        send = _observed(turn, lambda request: create(**request))
        return lambda **request: send(request)

    setattr(agent, name, get_client if name == _CLIENT_GETTER else _observed(turn, method))
    return name


def _observed(turn: Turn, send: Function) -> Function:
    traced = wrap_model_call(lambda _, *args, **kwargs: send(*args, **kwargs))

    def observed(*args: Any, **kwargs: Any) -> Any:
        try:
            return traced(turn.agent, *args, **kwargs)
        except Exception:
            # Hermes gives the error's text as the turn's answer, and its result shows no failure.
            turn.error_type = names.TURN_FAILED
            raise
        finally:
            with guard:
                turn.settle_model_call()  # no estimate of its cost will follow

    return observed


class _Detour:
    """Stands for ``target``, except that what lies at the end of one path of attributes is wrapped."""

    def __init__(self, target: object, path: tuple[str, ...], wrap: Callable[[Function], Function]) -> None:
        self.__target, self.__path, self.__wrap = target, path, wrap

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__target, name)
        if name != self.__path[0]:
            return value
        return _Detour(value, self.__path[1:], self.__wrap) if self.__path[1:] else self.__wrap(value)
