"""Do the commands stay as quick on 100,000 traced sessions as on 10,000?"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import large_home, web
from benchmarks.figures import amount_row, ratio_row
from benchmarks.processes import Run, run_python
from hermes_tracing.model.lineage import SessionType
from hermes_tracing.util import clock

SIZES = (100_000, 10_000)
_ROUNDS = 7
# ID stands for a subagent's id.
_QUESTIONS = ("show ID", "tree ID", "list --limit 20", "usage --since 1d")
_OPERATORS_QUESTIONS = (
    "changes --limit 20 --diff",
    "usage --by job --since 1d --compare",
    "tools --since 1d",
    "skills --since 1d",
    "watch",
    "actions --limit 20",
    "actions --since 1d",
    "jobs --since 7d",
    "skills --since 7d",
    "skills deploy --job job1 --since 7d",
    "list --job job1 --limit 20",
    "list --active-since 1d",
)


class Home:
    def __init__(self, path: Path, child_id: str) -> None:
        self.path = path
        self.child_id = child_id

    def ask(self, question: str, environment: dict[str, str] | None = None) -> Run:
        arguments = question.replace("ID", self.child_id).split()
        return run_python(
            "-m", "hermes_tracing", *arguments, "--home", str(self.path), environment=environment
        )

    def ask_after_a_turn(self, question: str) -> Run:
        large_home.record(self.path, [large_home.new_session(SessionType.USER, clock.now_ns())])
        return self.ask(question)


def large_homes() -> Iterator[str]:
    """Needs 4 GB of disk."""
    with tempfile.TemporaryDirectory(prefix="hermes-tracing-bench-") as directory:
        release = large_home.extract_release(Path(directory, "release"))
        paths = {size: Path(directory, str(size)) for size in SIZES}
        large, small = (Home(path, large_home.build(path, size, release)) for size, path in paths.items())
        os.sync()
        yield from first_command(large, small, release)
        for home in (large, small):
            large_home.add_skill_loads(home.path)
        yield from questions(large, small)
        yield from web.view_times(large.path, large.child_id, small.path, small.child_id)


def first_command(large: Home, small: Home, release: dict[str, str]) -> Iterator[str]:
    released = [large.ask("usage", release).seconds for _ in range(3)]
    first, first_small = large.ask("list --limit 1"), small.ask("list --limit 1")
    what = "The first command after the upgrade, which migrates"
    yield ratio_row(f"{what}: 100,000 sessions against 10,000", [first.seconds], [first_small.seconds], 12)
    yield amount_row(f"{what}: memory", [first.megabytes], "MB", 300)
    yield amount_row(
        "Files left in `tracing/`", [sum(1 for _ in large.path.glob("tracing/**/*"))], "files", None
    )
    ours = [large.ask("usage").seconds for _ in released]
    yield ratio_row("`usage` over everything, against version 0.1", ours, released, 0.1)
    yield amount_row("`list --json` of everything: memory", [large.ask("list --json").megabytes], "MB", 150)


def questions(large: Home, small: Home) -> Iterator[str]:
    peak = 0.0
    for when, ask, asked in (
        ("", Home.ask, _QUESTIONS + _OPERATORS_QUESTIONS),
        (", just after a new turn", Home.ask_after_a_turn, _QUESTIONS),
    ):
        for question in asked:
            runs = [(ask(large, question), ask(small, question)) for _ in range(_ROUNDS)]
            peak = max(peak, *(run.megabytes for run, _ in runs))
            ours, theirs = ([run.seconds for run in side] for side in zip(*runs, strict=True))
            yield ratio_row(f"`{question}`{when}: 100,000 sessions against 10,000", ours, theirs, 1.5)
    yield amount_row("The most memory that any of those took", [peak], "MB", 100)
