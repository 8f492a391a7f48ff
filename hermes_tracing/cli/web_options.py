"""The options of the commands that make the web page."""

import argparse
import os
from pathlib import Path

from hermes_tracing.cli.options import Commands, command


def add_web_commands(commands: Commands) -> None:
    ui = command(commands, "ui", "Show families, spend, transcripts and changes on a local web page.")
    ui.add_argument("--port", metavar="N", type=_port, default=0, help="on 127.0.0.1 (default: a free one)")
    ui.add_argument("--no-open", action="store_true", help="print the address, but do not open a browser")

    report = command(commands, "report", "Write one family of sessions as an HTML file that works offline.")
    report.add_argument(
        "session",
        metavar="ID|FILE",
        help="any session of the family: its id, a unique start of one, or its file",
    )
    report.add_argument(
        "--output",
        metavar="FILE",
        required=True,
        type=lambda text: Path(os.path.expanduser(text)),
        help="the file to write",
    )
    report.add_argument(
        "--content", action="store_true", help="add titles, names, transcripts and diffs, with secrets masked"
    )


def _port(text: str) -> int:
    if not text.isdecimal() or len(text) > 5 or int(text) > 65535:
        raise argparse.ArgumentTypeError("must be a port number, up to 65535")
    return int(text)
