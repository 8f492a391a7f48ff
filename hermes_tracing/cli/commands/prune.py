"""``prune``: list, and with ``--write`` remove, trajectory files that we wrote and nobody needs."""

import argparse

from hermes_tracing.cli.homes import existing_home
from hermes_tracing.cli.render.output import complain, say
from hermes_tracing.trajectories import pruning
from hermes_tracing.util.files import require_own
from hermes_tracing.util.folder import Folder

_REASONS = {pruning.DELETED: "conversation deleted", pruning.OLD: "past --older-than"}


def run(options: argparse.Namespace) -> int:
    home = existing_home(options)
    plan = pruning.plan(home, options.older_than)
    problems = list(plan.doubts)
    if options.write:
        require_own(Folder(home).path)
        pruning.remember_doubts(home, plan)
    sizes = []
    for file in plan.files:
        try:
            if options.write and not pruning.remove(home, file):
                continue
        except OSError as error:
            problems.append(f"cannot remove {error.filename}: {error.strerror}.")
            continue
        sizes.append(file.status.st_size)
        say(f"{_REASONS[file.reason]:<20}  {file.path}")
    if options.write:
        pruning.remove_leftovers(home)

    amount = f"{len(sizes):,} file{'' if len(sizes) == 1 else 's'} ({_size(sum(sizes))})"
    if sizes:
        say(f"Removed {amount}." if options.write else f"Would remove {amount}. Add --write to do so.")
    elif not problems:
        say("Nothing to prune.")
    for problem in problems:
        complain(problem)
    return 1 if problems else 0


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"
