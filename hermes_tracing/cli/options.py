"""What every subcommand's declaration shares."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    Commands: TypeAlias = argparse._SubParsersAction[argparse.ArgumentParser]
else:
    Commands = argparse._SubParsersAction


class _Once(argparse.Action):
    """By default argparse keeps the last of several values, and silently drops the others."""

    def __call__(
        self, parser: argparse.ArgumentParser, options: argparse.Namespace, value: object, _: object = None
    ) -> None:
        if getattr(options, self.dest) is not None:
            parser.error("--home can be given only once. --all-profiles covers every profile.")
        setattr(options, self.dest, value)


def command(
    commands: Commands,
    name: str,
    summary: str,
    *,
    module: str | None = None,
    home: str = "the Hermes home (default: the one that hermes would use)",
) -> argparse.ArgumentParser:
    """``module``, by default the command's name, has a ``run(options)`` that returns the exit code."""
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.add_argument(
        "--home", metavar="DIR", action=_Once, type=lambda text: Path(os.path.expanduser(text)), help=home
    )
    parser.set_defaults(tracing_module=module or name)
    return parser
