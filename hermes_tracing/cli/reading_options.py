"""The options of the commands that read a home."""

import argparse

from hermes_tracing.cli.options import Commands, command

# Spelled out, so that Hermes does not import our models merely to build its parser.
TYPES = ("user", "cron", "subagent", "review_agent", "compression_split", "unknown")
STATUSES = ("ok", "running", "interrupted", "failed", "unknown")
GROUPS = (
    "type",
    "origin",
    "trigger",
    "model",
    "day",
    "family",
    "job",
    "person",
    "platform",
    "profile",
    "purpose",
)

_SESSION = "a session's id, a unique start of one, or a trajectory file"
_FAMILY = "A family is a conversation or cron run together with every session that it started."
_TERMS = (
    f"{_FAMILY} A session's origin is its type, except that a continuation after compression has the type "
    "of the agent that was compressed. Its trigger is a finer cause: branch, background, terminal, curator, "
    "kanban or batch."
)


def add_reading_commands(commands: Commands) -> None:
    tree = command(commands, "tree", "Show a family of sessions, with tokens, cost and status.")
    tree.epilog = _FAMILY
    tree.add_argument("session", metavar="ID|FILE", nargs="?", help=f"{_SESSION} (default: recent families)")
    tree.add_argument("--calls", action="store_true", help="add turns, model calls and tool calls")
    tree.add_argument(
        "--limit", metavar="N", type=_positive, default=10, help="how many recent families (default: 10)"
    )

    show = command(commands, "show", "Say what a session is, who started it, and what it changed and cost.")
    show.epilog = _TERMS
    show.add_argument("session", metavar="ID|FILE", help=_SESSION)

    listing = command(commands, "list", "List sessions, newest first.", module="listing")
    _add_filters(listing, "sessions that started")

    changes = command(
        commands, "changes", "List edits to skills and memories, newest first, with who made them."
    )
    changes.add_argument("--memory", action="store_true", help="edits to the memory and the user profile")
    changes.add_argument("--diff", action="store_true", help="show what changed, with secrets masked")
    _add_filters(
        changes, "edits made", skill="edits to this skill", person="edits in a turn that this person began"
    )

    usage = command(commands, "usage", "Add up tokens and cost.")
    usage.epilog = (
        f"{_TERMS} A call's purpose is turn, or the name of an auxiliary task such as title_generation."
    )
    usage.add_argument(
        "--by", choices=GROUPS, default="type", metavar="GROUP", help=f"{', '.join(GROUPS)} (default: type)"
    )
    usage.add_argument("--compare", action="store_true", help="add the change in cost from the period before")
    _add_filters(usage, "calls made", person="calls made for this person")

    tools = command(commands, "tools", "Count tool calls and their failures, and say how long they take.")
    _add_filters(tools, "calls made", tool="only this tool")

    watch = command(commands, "watch", "Show the agents that are running now, and what each is waiting for.")

    for parser in (listing, changes):
        parser.add_argument("--limit", metavar="N", type=_positive, help="only the newest N")
    for parser in (tree, show, listing, changes, usage, tools, watch):
        parser.add_argument("--all-profiles", action="store_true", help="read every profile's home")
        parser.add_argument("--json", action="store_true", help="print JSON")


def _add_filters(
    parser: argparse.ArgumentParser,
    timed: str,
    *,
    tool: str = "sessions that called this tool",
    skill: str = "sessions that changed this skill",
    person: str = "sessions in which this person began a turn, and those that they started",
) -> None:
    filters = parser.add_argument_group(
        "filters", "Repeat --type, --platform, --status, --job or --person to allow several."
    )
    add = filters.add_argument
    add("--type", action="append", choices=TYPES, metavar="TYPE", help=", ".join(TYPES))
    add(
        "--since", metavar="WHEN", help=f"{timed} from then on: 7d, 12h, yesterday, 15:50 or 2026-05-15T14:30"
    )
    add("--until", metavar="WHEN", help=f"{timed} before then; a date includes that day")
    add(
        "--active-since",
        metavar="WHEN",
        help="sessions that did anything from then on, whenever they started",
    )
    add("--platform", action="append", metavar="NAME", help="such as cli, telegram or cron")
    add("--status", action="append", choices=STATUSES, metavar="STATUS", help=", ".join(STATUSES))
    add("--job", action="append", metavar="NAME|ID", help="the runs of this cron job, and what they started")
    add("--person", action="append", metavar="NAME|ID", help=person)
    add("--search", metavar="TEXT", help="sessions with this text in their title or in a message")
    add("--tool", metavar="NAME", help=tool)
    add("--skill", metavar="NAME", help=skill)


def _positive(text: str) -> int:
    if not text.isdecimal() or len(text) > 18 or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number, at least 1")
    return int(text)
