"""``chat`` spans for Hermes's auxiliary calls: titles, summaries, vision, smart approvals and so on.

They all go through ``call_llm``, which may make several attempts. From 0.20 every attempt passes through one
function. Before that we see an attempt start when Hermes builds a request for a provider, and fail when
Hermes asks whether its error is worth a retry.
"""

import sys
from contextvars import ContextVar
from typing import Any

from hermes_tracing.capture import content, features
from hermes_tracing.capture.arguments import Function, argument
from hermes_tracing.capture.chat_span import ChatSpan
from hermes_tracing.capture.client_proxy import with_create_wrapped
from hermes_tracing.capture.routes import MIXTURE_OF_AGENTS, Route, server_of
from hermes_tracing.capture.served_sessions import Served, served_now
from hermes_tracing.capture.turn import current_turn
from hermes_tracing.model import names
from hermes_tracing.model.spans import error_type_of
from hermes_tracing.model.values import MAX_NAME_BYTES, Attributes
from hermes_tracing.util import clock
from hermes_tracing.util.guard import guard

_NO_TASK = "other"
_GOAL_JUDGE = "goal_judge"


class AuxiliaryCall:
    def __init__(self, served: Served, task: object) -> None:
        self._served = served
        self._attributes: Attributes = {names.CALL_PURPOSE: str(task or _NO_TASK)[:MAX_NAME_BYTES]}
        self._captures_content = served.parent.recorder.settings.capture_content
        self._route: Route | None = None
        self._attempt: ChatSpan | None = None
        # Our caller may itself be handling an exception, as when an overflow leads to compression.
        self._callers_error = sys.exception()
        self._last_error: BaseException | None = None
        self._last_failure_ns: int | None = None

    def begin(self, provider: str | None, base_url: object, request: dict[str, Any]) -> None:
        self._end_attempt(names.INVALID_RESPONSE)
        route = Route(
            None if provider == "auto" else provider, str(request.get("model")), str(base_url or "")
        )
        main = self._served.main_route
        if main and server_of(main.base_url) == server_of(route.base_url):
            route = route._replace(provider=route.provider or main.provider, api_key=main.api_key)
        if self._captures_content:
            self._attributes |= content.of_request(request, with_instructions=True)
        self._route = route
        self._attempt = ChatSpan(self._served.parent, route, self._attributes)

    def note_error(self, error: BaseException | None) -> None:
        """One error may be reported several times, as Hermes examines it and raises it again."""
        if error is not None and error is not self._last_error and error is not self._callers_error:
            self._last_error = error
            if not features.sends_auxiliary_attempts_one_way():
                self._assume_retry()
            self._end_attempt(error_type_of(error))

    def note_reply(self, response: Any) -> None:
        self._assume_retry()
        if self._attempt:
            self._attempt.note_reply(response)
            if self._captures_content:
                self._attempt.outcome |= content.of_completion(response)

    def note_estimate(self, estimate: Any, usage: Any) -> None:
        # Hermes often knows too little about the route here. We ask again with what we know.
        if self._attempt and estimate.amount_usd is not None:
            self._attempt.note_estimate(estimate, usage)

    def end_attempt(self) -> None:
        attempt, self._attempt = self._attempt, None
        if attempt:
            attempt.end()

    def _end_attempt(self, error_type: str) -> None:
        if self._attempt:
            self._attempt.note_failure(error_type)
            self._last_failure_ns = clock.now_ns()
            self.end_attempt()

    def _assume_retry(self) -> None:
        """An outcome after a failure means that Hermes sent the same request again, which we did not see."""
        if self._attempt is None and self._route and self._last_failure_ns:
            self._attempt = ChatSpan(
                self._served.parent, self._route, self._attributes, self._last_failure_ns
            )
            self._last_failure_ns = None


running_call: ContextVar[AuxiliaryCall | None] = ContextVar("hermes_tracing.auxiliary_call", default=None)


def _new_call(task: object) -> AuxiliaryCall | None:
    served = None if _is_part_of_the_turns_call(task) else served_now()
    return AuxiliaryCall(served, task) if served else None


def _is_part_of_the_turns_call(task: object) -> bool:
    """With the provider ``moa``, Hermes adds these calls' tokens to the turn's own call."""
    turn = current_turn()
    return bool(turn and turn.agent.provider == MIXTURE_OF_AGENTS and str(task).startswith("moa_"))


def wrap_call(original: Function) -> Function:
    def call_llm(*args: Any, **kwargs: Any) -> Any:
        call = None
        with guard:
            call = _new_call(argument(args, kwargs, 0, "task"))
        token = running_call.set(call)
        try:
            return original(*args, **kwargs)
        finally:
            running_call.reset(token)
            with guard:
                _finish(call)

    return call_llm


def wrap_async_call(original: Function) -> Function:
    async def call_llm(*args: Any, **kwargs: Any) -> Any:
        call = None
        with guard:
            call = _new_call(argument(args, kwargs, 0, "task"))
        token = running_call.set(call)
        try:
            return await original(*args, **kwargs)
        finally:
            with guard:
                running_call.reset(token)  # This fails if an abandoned coroutine is closed elsewhere.
                _finish(call)

    return call_llm


def _finish(call: AuxiliaryCall | None) -> None:
    """Call this in a ``finally`` block, where it can see the exception that is on its way out."""
    if call:
        call.note_error(sys.exception())
        call.end_attempt()


def wrap_attempt(original: Function) -> Function:
    def attempt(*args: Any, **kwargs: Any) -> Any:
        with guard:
            _begin_attempt(args, kwargs)
        try:
            return original(*args, **kwargs)
        except BaseException as error:
            with guard:
                _note_error(error)
            raise

    return attempt


def wrap_async_attempt(original: Function) -> Function:
    async def attempt(*args: Any, **kwargs: Any) -> Any:
        with guard:
            _begin_attempt(args, kwargs)
        try:
            return await original(*args, **kwargs)
        except BaseException as error:
            with guard:
                _note_error(error)
            raise

    return attempt


def _begin_attempt(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if call := running_call.get():
        base_url = getattr(argument(args, kwargs, 0, "client"), "base_url", None)
        call.begin(kwargs.get("provider"), base_url, argument(args, kwargs, 1, "kwargs"))


def _note_error(error: BaseException) -> None:
    if call := running_call.get():
        call.note_error(error)


def wrap_build_request(original: Function) -> Function:
    def build_request(*args: Any, **kwargs: Any) -> Any:
        request = original(*args, **kwargs)
        with guard:
            if (call := running_call.get()) and not features.sends_auxiliary_attempts_one_way():
                call.note_error(sys.exception())  # Hermes tries another provider inside an except block.
                call.begin(argument(args, kwargs, 0, "provider"), kwargs.get("base_url"), request)
        return request

    return build_request


def wrap_error_check(original: Function) -> Function:
    def check_error(*args: Any, **kwargs: Any) -> Any:
        with guard:
            _note_error(argument(args, kwargs, 0, "exc"))
        return original(*args, **kwargs)

    return check_error


def wrap_validate_reply(original: Function) -> Function:
    def validate_reply(*args: Any, **kwargs: Any) -> Any:
        call = running_call.get()
        if call is None:
            return original(*args, **kwargs)
        with guard:
            if not features.sends_auxiliary_attempts_one_way():
                call.note_error(sys.exception())  # A reply inside an except block answers a retry.
            call.note_reply(argument(args, kwargs, 0, "response"))
        try:
            return original(*args, **kwargs)
        finally:
            with guard:
                call.end_attempt()

    return validate_reply


def wrap_get_client(original: Function) -> Function:
    """Before 0.19 the goal judge asks for a client and sends its request itself."""

    def get_client(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        with guard:
            if argument(args, kwargs, 0, "task") == _GOAL_JUDGE and result[0] is not None and served_now():
                client, model = result
                return with_create_wrapped(client, lambda create: _judging(client, create)), model
        return result

    return get_client


def _judging(client: object, create: Function) -> Function:
    def judge(**request: Any) -> Any:
        call = None
        with guard:
            if call := _new_call(_GOAL_JUDGE):
                call.begin(None, getattr(client, "base_url", None), request)
        try:
            response = create(**request)
            with guard:
                if call:
                    call.note_reply(response)
            return response
        finally:
            with guard:
                _finish(call)

    return judge
