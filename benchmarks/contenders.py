"""The tracers that are compared, each beside real Hermes in an environment of its own.

With HERMES_PYTHON set, they run on that Python's Hermes, and their packages are added through PYTHONPATH.
"""

import os
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tests.support.hermes import ROOT, Hermes

OTHER_HERMES = os.environ.get("HERMES_PYTHON")
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hermes-tracing" / "peers"
_UV = (sys.executable, "-m", "uv", "--quiet")


@dataclass
class Contender:
    name: str
    plugin_key: str | None
    requirement: str | None = None
    """``None`` runs in this environment."""
    variables: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def python(self) -> str:
        if OTHER_HERMES or self.requirement is None:
            return OTHER_HERMES or sys.executable
        environment = _CACHE / self.requirement.replace("==", "-")
        python = str(environment / "bin" / "python")
        subprocess.run(
            [*_UV, "venv", "--allow-existing", "--python", sys.executable, environment], check=True
        )
        packages = (f"hermes-agent=={version('hermes-agent')}", self.requirement)
        subprocess.run(
            [*_UV, "pip", "install", "--compile-bytecode", "--python", python, *packages], check=True
        )
        return python

    @cached_property
    def search_path(self) -> str:
        """The checkout makes the probes importable beside a peer, without installing us as a plugin there."""
        if not OTHER_HERMES:
            return str(ROOT)
        packages = _CACHE / f"{self.plugin_key}-for-{zlib.crc32(OTHER_HERMES.encode()):x}"
        # A failed installation also leaves the folder behind.
        installed = packages / "installed"
        if not installed.exists():
            install = (*_UV, "pip", "install", "--compile-bytecode", "--python", OTHER_HERMES)
            subprocess.run([*install, "--target", packages, self.requirement or ROOT], check=True)
            installed.touch()
        return f"{ROOT}{os.pathsep}{packages}"

    @contextmanager
    def home(self, model_url: str, endpoint: str, **config: Mapping[str, Any]) -> Iterator[Any]:
        with tempfile.TemporaryDirectory() as directory, Hermes(Path(directory), model_url) as hermes:
            hermes.configure(plugins={"enabled": [self.plugin_key] if self.plugin_key else []}, **config)
            hermes.env |= {
                "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
                "PYTHONPATH": self.search_path,
                **self.variables,
            }
            yield hermes

    def probe(self, hermes: Any, name: str, *arguments: object) -> dict[str, Any]:
        hermes.run(self.python, "-m", f"benchmarks.probes.{name}", *map(str, arguments))
        return dict(hermes.reported())


PLAIN = Contender("plain Hermes", None)
OURS = Contender("hermes-tracing", "hermes-tracing")
PEERS = (
    Contender(
        "hermes-plugin-otel-tracing 0.1.1",
        "otel_tracing",
        "hermes-plugin-otel-tracing==0.1.1",
        {"HERMES_OTEL_EXPORTER": "otlp", "HERMES_OTEL_LOG_FILE": ""},
    ),
    Contender(
        "agento11y-hermes 0.21.0", "agento11y", "agento11y-hermes==0.21.0", {"AGENTO11Y_AUTH_MODE": "none"}
    ),
)
