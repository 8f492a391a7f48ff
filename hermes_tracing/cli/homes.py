"""The home that a command works on."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from hermes_tracing.cli.main import CommandError
from hermes_tracing.cli.render.output import complain, say
from hermes_tracing.hermes.home import all_homes, default_home


def existing_home(options: argparse.Namespace) -> Path:
    home: Path = (options.home or default_home()).absolute()
    if not home.is_dir():
        raise CommandError(f"there is no Hermes home at {home}. Name one with --home or HERMES_HOME.")
    return home


def chosen_homes(options: argparse.Namespace) -> list[Path]:
    home = existing_home(options)
    return all_homes(home) if options.all_profiles else [home]


def change_each_home(options: argparse.Namespace, change: Callable[[Path], None]) -> int:
    """Returns the exit code. A home that cannot be changed is reported, and does not stop the others."""
    code = 0
    for index, home in enumerate(chosen_homes(options)):
        if index:
            say()
        try:
            change(home)
        except (CommandError, OSError) as error:
            sys.stdout.flush()
            complain(str(error))
            code = 1
    return code
