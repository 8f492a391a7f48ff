"""Find what started this process: another agent's tool call, or a span of some other program."""

import os
import sys
from functools import cache
from pathlib import Path

from hermes_tracing.capture import host, state
from hermes_tracing.hermes.home import all_homes
from hermes_tracing.model.handoff import Handoff, parse_traceparent
from hermes_tracing.model.spans import SpanRef
from hermes_tracing.store import creators

TRACEPARENT = "TRACEPARENT"
HANDOFF = "HERMES_TRACING_PARENT"
KANBAN_TASK = "HERMES_KANBAN_TASK"


@cache
def calling_agent() -> Handoff | None:
    """The tool call that started this one-shot run.

    The first call also clears the variables. Otherwise a Hermes that we start later, for example from a
    gateway's cron script, would take our caller for its own.
    """
    if not (host.is_hermes() and (text := os.environ.get(HANDOFF))):
        return None
    handoff, span = Handoff.decode(text), parse_traceparent(os.environ.get(TRACEPARENT, ""))
    task = os.environ.get(KANBAN_TASK) or None
    # Emptied rather than removed, because removing one would break a thread that is copying the environment.
    os.environ[HANDOFF] = ""
    if not host.is_one_shot() or (handoff and task not in (None, handoff.kanban_task)):
        os.environ[TRACEPARENT] = ""
        return None
    # The command may have put the run into another trace on purpose.
    return handoff if handoff and span and span.trace_id == handoff.call.trace_id else None


def kanban_task() -> str | None:
    """The task that this process is the worker of."""
    return None if calling_agent() else os.environ.get(KANBAN_TASK) or None


def calling_span() -> SpanRef | None:
    """The span in TRACEPARENT, for one-shot runs only. In a long-lived host it is unrelated to any turn."""
    if handoff := calling_agent():
        return handoff.call
    span = parse_traceparent(os.environ.get(TRACEPARENT, ""))
    return span if span and host.is_one_shot() and not kanban_task() else None


def inherited_traceparent() -> str | None:
    """The value that Hermes itself gives to a command's shell."""
    return _client_variables().get(TRACEPARENT, os.environ.get(TRACEPARENT))


def client_span() -> SpanRef | None:
    """The span in the TRACEPARENT of the command whose session the gateway is running on this thread."""
    return parse_traceparent(_client_variables().get(TRACEPARENT, ""))


def handoff_of(span: SpanRef | None) -> Handoff | None:
    """What a tool call of this process handed to its command. A client cannot pass that variable on."""
    if span is None:
        return None
    return state.that_has(lambda home: home.handoffs.get(span.span_id)).handoffs.get(span.span_id)


def _client_variables() -> dict[str, str]:
    """After 0.22.2, `hermes -z` is a client of the gateway, and sends it the variables that config lists."""
    clients = sys.modules.get("agent.session_client_env")
    return (clients.bound_client_env() if clients else None) or {}


def creator_of(home: Path, kind: creators.Created, its_id: str | None) -> Handoff | None:
    """A task is often created under one profile and run under another."""
    return creators.find(dict.fromkeys([home, *all_homes(home)]), kind, its_id) if its_id else None
