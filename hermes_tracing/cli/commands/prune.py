"""``prune``: list, and with ``--write`` remove, the files and stored content that nobody needs."""

import argparse
from pathlib import Path

from hermes_tracing.cli.homes import existing_home
from hermes_tracing.cli.render.output import complain, say
from hermes_tracing.cli.render.progress import progress
from hermes_tracing.history import forgetting
from hermes_tracing.history.refresh import refresh
from hermes_tracing.store.database import compact
from hermes_tracing.trajectories import pruning
from hermes_tracing.util.files import require_own
from hermes_tracing.util.folder import Folder
from hermes_tracing.util.text import counted

_REASONS = {pruning.DELETED: "conversation deleted", pruning.OLD: "past --older-than"}


def run(options: argparse.Namespace) -> int:
    home = existing_home(options)
    plan = pruning.plan(home, options.older_than)
    problems = list(plan.doubts)
    if options.write:
        require_own(Folder(home).path)
        pruning.remember_doubts(home, plan)
    spans, diffs = 0, dict.fromkeys(_old_diffs(home, options.older_than), pruning.OLD)
    if Folder(home).store.exists() and not plan.doubts:
        # Before the files go, because their marks show which conversations Hermes once had.
        with refresh(home, progress) as history:
            if history.incomplete:
                # Another user may still list the files.
                report = problems.append if options.write else complain
                report(f"{history.incomplete.rstrip('.')}. Stored content and diffs stay.")
            else:
                what, affected, of_deleted = forgetting.of_deleted_conversations(history)
                spans, diffs = len(affected), diffs | dict.fromkeys(of_deleted, pruning.DELETED)
                if options.write and affected:
                    forgetting.redact(history, what)
    sizes = []
    for path, reason in diffs.items():
        sizes.append(path.lstat().st_size)
        if options.write:
            pruning.remove_diffs([path])
        say(f"{_REASONS[reason]:<20}  {path}")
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
        if Folder(home).store.exists():
            compact(Folder(home))

    amount = f"{len(sizes):,} file{'' if len(sizes) == 1 else 's'} ({_size(sum(sizes))})"
    if spans:
        content = f"the content of {counted(spans, 'stored span')}"
        amount = f"{amount} and {content}" if sizes else content
    if sizes or spans:
        say(f"Removed {amount}." if options.write else f"Would remove {amount}. Add --write to do so.")
    elif not problems:
        say("Nothing to prune.")
    for problem in problems:
        complain(problem)
    return 1 if problems else 0


def _old_diffs(home: Path, seconds: float | None) -> list[Path]:
    return [] if seconds is None else pruning.old_diffs(Folder(home), seconds)


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"
