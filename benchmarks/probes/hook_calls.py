"""Time Hermes's dispatch of our two tool hooks, with and without a thread for each call.

Only Hermes 0.22 and later use such threads. Run this with that Hermes's Python, in a home that enables us.
"""

import importlib
from statistics import median
from time import perf_counter

from benchmarks.probes.reporting import report
from hermes_tracing.capture.hooks import HOOKS

_ROUNDS = 1000


def main() -> None:
    importlib.import_module("run_agent")
    from hermes_cli import plugins

    def seconds_for_one_tool_call() -> float:
        start = perf_counter()
        for name in HOOKS:
            plugins.invoke_hook(name, tool_name="read_file", args={}, tool_call_id="call")
        return perf_counter() - start

    patched = plugins.PluginManager._run_hook_callback_bounded
    methods = {"direct": patched, "threaded": patched.__wrapped__}
    seconds: dict[str, list[float]] = {way: [] for way in methods}
    # Alternate, so that the machine's load affects both alike.
    for _ in range(_ROUNDS):
        for way, method in methods.items():
            plugins.PluginManager._run_hook_callback_bounded = method
            seconds[way].append(seconds_for_one_tool_call())
    report(**{way: median(times) for way, times in seconds.items()})


if __name__ == "__main__":
    main()
