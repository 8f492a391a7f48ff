"""The command line, and the way to the module that carries each command out.

Hermes builds this parser too, for ``hermes tracing``, so nothing heavy is imported before a command runs.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from hermes_tracing.cli.backfill_options import add_backfill_command
from hermes_tracing.cli.options import command
from hermes_tracing.cli.reading_options import add_reading_commands
from hermes_tracing.cli.setup_options import add_setup_commands
from hermes_tracing.cli.upkeep_options import add_upkeep_commands
from hermes_tracing.cli.web_options import add_web_commands
from hermes_tracing.version import __version__

SUMMARY = "See which agent started which: Hermes's sessions as trees, traces and self-describing files."


class CommandError(Exception):
    """Ends the command with this message and exit code 1."""

    exit_code = 1


class UsageError(CommandError):
    exit_code = 2


def add_commands(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--version", action="version", version=f"hermes-tracing {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    demo = command(
        commands,
        "demo",
        "Run real Hermes against a scripted model, and show the five kinds of agent.",
        home="a new or empty folder to use as the scratch home (default: a temporary one)",
    )
    demo.add_argument("--endpoint", metavar="URL", help="also send the spans there, by OTLP/HTTP")
    demo.add_argument("--ui", action="store_true", help="then open the web page on the demo's sessions")

    add_setup_commands(commands)
    add_reading_commands(commands)
    add_web_commands(commands)
    add_backfill_command(commands)
    add_upkeep_commands(commands)


def run_command(options: argparse.Namespace) -> int:
    from hermes_tracing.cli.render.output import complain
    from hermes_tracing.model.lineage import NewerFormatError
    from hermes_tracing.store.database import StoreError

    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        module = importlib.import_module(f"hermes_tracing.cli.commands.{options.tracing_module}")
        code: int = module.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (CommandError, StoreError, NewerFormatError, OSError) as error:
        complain(str(error))
        return error.exit_code if isinstance(error, CommandError) else 1
    except KeyboardInterrupt:
        return 130
    return code


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="hermes-tracing", description=SUMMARY)
    add_commands(parser)
    return run_command(parser.parse_args(arguments))
