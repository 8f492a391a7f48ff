"""Time a Python process and measure its memory."""

import subprocess
import sys
from typing import NamedTuple

# A child's peak memory includes what its parent held when it forked, so a small process starts it.
_LAUNCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float


def run_python(*arguments: str, environment: dict[str, str] | None = None) -> Run:
    output = subprocess.check_output([sys.executable, "-c", _LAUNCHER, *arguments], env=environment)
    seconds, peak = map(float, output.split())
    return Run(seconds, peak / (1e6 if sys.platform == "darwin" else 1e3))
