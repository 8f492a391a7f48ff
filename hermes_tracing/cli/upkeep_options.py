import argparse

from hermes_tracing.cli.options import Commands, command
from hermes_tracing.util.times import seconds_in


def add_upkeep_commands(commands: Commands) -> None:
    prune = command(
        commands, "prune", "Remove the trajectory files that we wrote for deleted or old conversations."
    )
    prune.add_argument("--write", action="store_true", help="remove them (default: only list them)")
    prune.add_argument(
        "--older-than",
        metavar="AGE",
        type=_seconds,
        help="also those last written longer ago than this, such as 12h, 90d or 8w",
    )


def _seconds(text: str) -> float:
    seconds = seconds_in(text)
    if seconds is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not an age such as 30m, 12h, 90d or 8w")
    return seconds
