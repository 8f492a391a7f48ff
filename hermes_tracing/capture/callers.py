"""Find what started this process: another agent's tool call, or a span of some other program."""

import os
from functools import cache
from pathlib import Path

from hermes_tracing.capture import hosts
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
    if not (hosts.is_hermes() and (text := os.environ.get(HANDOFF))):
        return None
    handoff, span = Handoff.decode(text), parse_traceparent(os.environ.get(TRACEPARENT, ""))
    task = os.environ.get(KANBAN_TASK) or None
    # Emptied rather than removed, because removing one would break a thread that is copying the environment.
    os.environ[HANDOFF] = ""
    if not hosts.is_one_shot() or (handoff and task not in (None, handoff.kanban_task)):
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
    return span if span and hosts.is_one_shot() and not kanban_task() else None


def creator_of(home: Path, kind: creators.Created, its_id: str | None) -> Handoff | None:
    """A task is often created under one profile and run under another."""
    return creators.find(dict.fromkeys([home, *all_homes(home)]), kind, its_id) if its_id else None
