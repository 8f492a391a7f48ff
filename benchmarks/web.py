"""Does the web page stay quick in a large home, and small for a very large family or session?"""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from time import perf_counter
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from benchmarks.figures import amount_row, ratio_row
from tests.history.homes import turn
from tests.reading.traced import chat, tool
from tests.support.busy_home import BusyHome
from tests.support.ui import running_ui

_ROUNDS = 7
_opener = build_opener(ProxyHandler({}))


def _fetch(url: str, query: Mapping[str, str]) -> tuple[float, int]:
    """Seconds and bytes."""
    start = perf_counter()
    with _opener.open(f"{url}&{urlencode(query)}") as answer:
        size = len(answer.read())
    return perf_counter() - start, size


def _views(session_id: str) -> dict[str, dict[str, str]]:
    return {
        "Overview": {},
        "Running now": {"view": "running"},
        "Family": {"family": session_id},
        "Session": {"session": session_id},
        "Transcript": {"session": session_id, "tab": "transcript"},
        "Actions": {"view": "actions"},
        "Changes": {"view": "changes"},
    }


def view_times(large: Path, large_id: str, small: Path, small_id: str) -> Iterator[str]:
    with (
        running_ui("ui", "--no-open", "--home", large) as large_url,
        running_ui("ui", "--no-open", "--home", small) as small_url,
    ):
        for name, query in _views(large_id).items():
            rounds = [
                (_fetch(large_url, query)[0], _fetch(small_url, _views(small_id)[name])[0])
                for _ in range(1 + _ROUNDS)
            ]
            ours, theirs = zip(*rounds[1:], strict=True)  # The first round compiles the templates.
            yield ratio_row(f"The page's {name} view: 100,000 sessions against 10,000", ours, theirs, 1.5)


def page_sizes() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="hermes-tracing-bench-") as directory:
        home = BusyHome(Path(directory, "home"))
        root = home.start("family", 6000)
        home.work(root, 6000, chat())
        for number in range(1, 5000):
            child = home.start(f"child-{number}", 6000 - number, "subagent", root, turn("Look it up."))
            home.work(child, 6000 - number, *home.steps(2))
        messages = [each for number in range(2500) for each in turn(f"Step {number}. " * 500)]
        long = home.start("long", 6000, messages=messages)
        for number in range(2500):
            home.work(long, 6000 - 2 * number, *[chat(), tool("terminal")] * 10)
        with running_ui("ui", "--no-open", "--home", home.path) as url:
            for what, query in (
                ("A family of 5,000 sessions", {"family": "family"}),
                ("The session that started them", {"session": "family"}),
                ("A session of 50,000 calls", {"session": "long"}),
                ("Its transcript", {"session": "long", "tab": "transcript"}),
            ):
                seconds, size = _fetch(url, query)
                yield amount_row(f"{what}: one page, served in {seconds:.1f} s", [size / 1e6], "MB", 1)
