"""The entry point that Hermes loads."""

from typing import TYPE_CHECKING, Any

from hermes_tracing.capture.registry import attach
from hermes_tracing.util.guard import guard

if TYPE_CHECKING:
    from argparse import ArgumentParser, Namespace


def register(ctx: Any) -> None:
    """Hermes calls this again whenever it rediscovers plugins, which changes nothing."""
    with guard:
        attach(ctx)
    with guard:
        ctx.register_cli_command("tracing", "Session lineage and traces", _add_commands, _run_command)


def _add_commands(parser: "ArgumentParser") -> None:
    from hermes_tracing.cli.main import add_commands

    add_commands(parser)


def _run_command(options: "Namespace") -> None:
    from hermes_tracing.cli.main import run_command

    # Hermes ignores what a handler returns.
    raise SystemExit(run_command(options))
