"""Pass the trace on to the commands, scripts and MCP servers that a tool call reaches."""

import os
import shlex
from typing import Any

from hermes_tracing.capture import callers
from hermes_tracing.capture.arguments import Function
from hermes_tracing.model.handoff import Handoff, format_traceparent
from hermes_tracing.recording.recorder import OpenSpan, current_person, current_span
from hermes_tracing.util.guard import guard

# Hermes's script for a command restores the shell's saved variables, runs the command between these two
# texts, and saves the variables again.
_BEFORE_COMMAND, _AFTER_COMMAND = "eval '", "\n__hermes_ec=$?"
_ENV_VARS_POSITION = 5


def wrap_command_script(original: Function) -> Function:
    def command_script(self: Any, *args: Any, **kwargs: Any) -> Any:
        script = original(self, *args, **kwargs)
        with guard:
            if variables := _variables(is_local=type(self).__name__ == "LocalEnvironment"):
                return _with_variables(script, variables)
        return script

    return command_script


def _with_variables(script: str, variables: dict[str, str]) -> str:
    """Export them for the command, and unset them before they are saved for other conversations' commands.

    The command is untouched and no line is added, so the shell's error messages stay the same.
    """
    start = script.index(f"\n{_BEFORE_COMMAND}") + 1
    end = script.rindex(_AFTER_COMMAND) + len(_AFTER_COMMAND)
    assignments = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    command = f"export {assignments}; {script[start:end]}; unset {' '.join(variables)}"
    return script[:start] + command + script[end:]


def wrap_spawn_process(original: Function) -> Function:
    def spawn_process(*args: Any, **kwargs: Any) -> Any:
        with guard:
            if len(args) <= _ENV_VARS_POSITION and (variables := _variables(is_local=True)):
                kwargs["env_vars"] = {**(kwargs.get("env_vars") or {}), **variables}
        return original(*args, **kwargs)

    return spawn_process


def wrap_script_environment(original: Function) -> Function:
    def script_environment(*args: Any, **kwargs: Any) -> Any:
        environment = original(*args, **kwargs)
        with guard:
            environment.update(_variables(is_local=True))
        return environment

    return script_environment


def wrap_mcp_call(original: Function) -> Function:
    async def call_tool(*args: Any, **kwargs: Any) -> Any:
        with guard:
            span = current_span()
            if span and span.tool and "mcp" in span.recorder.settings.propagate:
                kwargs["meta"] = {"traceparent": _traceparent(span), **(kwargs.get("meta") or {})}
        return await original(*args, **kwargs)

    return call_tool


def _variables(*, is_local: bool) -> dict[str, str]:
    span = current_span()
    # The file tools run shell commands too.
    if span is None or span.tool not in span.recorder.settings.propagate:
        return {}
    # A command may run on another machine, where the sender must not go.
    handoff = Handoff.of(span.session, span.ref, current_person() if is_local else None)
    handoff = handoff._replace(kanban_task=os.environ.get(callers.KANBAN_TASK) or None)
    return {callers.TRACEPARENT: _traceparent(span), callers.HANDOFF: handoff.encode()}


def _traceparent(span: OpenSpan) -> str:
    return format_traceparent(span.ref, span.recorder.sample_ratio)
