"""Run the tests on other Hermes releases, each in an environment of its own, and print a table."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).resolve().parents[1]
UV = str(Path(sys.executable).with_name("uv"))
OLDEST_HERMES = (0, 13)
OLDEST_OPENTELEMETRY = "1.39.1"

EVERY_RELEASE = ("-m", "every_release")
FIVE_TYPES = ("tests/test_five_types.py",)


class Setup(NamedTuple):
    hermes: str
    python: str
    opentelemetry: str | None
    """``None`` is the newest."""
    tests: tuple[str, ...]


# A row takes one to five minutes, so each also varies Python or OpenTelemetry. `make test` completes 0.19.
MATRIX = (
    Setup("0.13.0", "3.11", OLDEST_OPENTELEMETRY, FIVE_TYPES),
    Setup("0.14.0", "3.11", None, EVERY_RELEASE),
    Setup("0.17.0", "3.13", None, EVERY_RELEASE),
    Setup("0.19.0", "3.13", OLDEST_OPENTELEMETRY, FIVE_TYPES),
)


def published_releases() -> list[str]:
    listing = _output(sys.executable, "-m", "pip", "index", "versions", "hermes-agent")
    found = {tuple(map(int, parts)) for parts in re.findall(r"(\d+)\.(\d+)\.(\d+)", listing)}
    return [".".join(map(str, release)) for release in sorted(found) if release >= OLDEST_HERMES]


def run(setup: Setup) -> tuple[bool, str]:
    """Whether the tests passed, and a row for the table."""
    print(f"\n=== Hermes {setup.hermes}, Python {setup.python}", flush=True)
    names = ("opentelemetry-sdk", "opentelemetry-exporter-otlp") if setup.opentelemetry else ()
    packages = [f"hermes-agent=={setup.hermes}", *[f"{name}=={setup.opentelemetry}" for name in names]]
    with tempfile.TemporaryDirectory() as directory:
        python = f"{directory}/bin/python"
        _output(UV, "venv", "--quiet", "--python", setup.python, directory)
        install = (UV, "pip", "install", "--quiet", "--compile-bytecode", "--python", python)
        _output(*install, "--constraint", ".ci/constraints.txt", "--editable", ".[test]", *packages)
        opentelemetry = _output(
            python, "-c", "from opentelemetry.sdk.version import __version__ as v; print(v)"
        )
        pytest = (python, "-m", "pytest", "-q", "-n", "2", "--dist", "loadscope")
        done = subprocess.run((*pytest, *setup.tests), cwd=CHECKOUT, stdout=subprocess.PIPE, text=True)
    print(done.stdout, end="", flush=True)
    verdict = done.stdout.strip().rpartition("\n")[2].partition(" in ")[0]
    return done.returncode == 0, f"| {setup.hermes} | {setup.python} | {opentelemetry.strip()} | {verdict} |"


def _output(*command: str) -> str:
    return subprocess.run(command, cwd=CHECKOUT, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="every published release, rather than CI's few")
    if parser.parse_args().all:
        tests = (*FIVE_TYPES, "tests/test_turns.py")
        setups = tuple(Setup(release, "3.11", None, tests) for release in published_releases())
    else:
        setups = MATRIX
    results = [run(setup) for setup in setups]
    print("\n| Hermes | Python | OpenTelemetry | Tests |\n|---|---|---|---|")
    print(*[row for _, row in results], sep="\n")
    return 0 if results and all(passed for passed, _ in results) else 1


if __name__ == "__main__":
    raise SystemExit(main())
