"""Have real Hermes load the plugin, and see what attached.

Importing Hermes writes into its home and runs its other plugins, so it happens in a process of its own,
which has an empty home and no network.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hermes_tracing.hermes.config import MANAGED_FOLDER, environment_of
from hermes_tracing.hermes.home import PLUGIN_NAME
from hermes_tracing.util.guard import guard

_PATIENCE_SECONDS = 120
_REPORT = "report.json"


class ProbeError(Exception):
    """Hermes could not be imported. The message says why."""


class Method(NamedTuple):
    name: str
    attached: bool
    gives: str
    optional: bool


@dataclass(frozen=True)
class Attachment:
    version: str
    load_error: str | None
    hooks: dict[str, bool]
    methods: list[Method]
    can_write_files: bool
    files_are_opt_in: bool
    """By ``sessions.write_json_snapshots``."""


def probe(home: Path) -> Attachment:
    # Of the home's .env, only what steers Hermes itself, such as HERMES_SAFE_MODE.
    switches = {name: value for name, value in environment_of(home).items() if name.startswith("HERMES_")}
    with tempfile.TemporaryDirectory(prefix="hermes-tracing-", ignore_cleanup_errors=True) as scratch:
        Path(scratch, "config.yaml").write_text(f"plugins:\n  enabled: [{PLUGIN_NAME}]\n")
        # A managed list of plugins would replace ours, and have the others run.
        isolation = {"HERMES_HOME": scratch, MANAGED_FOLDER: os.devnull}
        try:
            done = subprocess.run(
                [sys.executable, "-P", "-m", __name__],
                env={**os.environ, **switches, **isolation},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_PATIENCE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise ProbeError(f"it took more than {_PATIENCE_SECONDS} s") from None
        if not Path(scratch, _REPORT).exists():
            last_words = done.stderr.strip().splitlines()[-1:] or [f"exit code {done.returncode}"]
            raise ProbeError(last_words[0][:300])
        report = json.loads(Path(scratch, _REPORT).read_bytes())
    return Attachment(**report | {"methods": [Method(*each) for each in report["methods"]]})


def _observe(scratch: Path) -> dict[str, Any]:
    guard.fault_log = faults = scratch / "faults.log"
    import hermes_cli
    import run_agent
    from hermes_cli import config, plugins

    from hermes_tracing.capture import hooks, registry

    plugins.discover_plugins()
    found = [each for each in plugins.get_plugin_manager().list_plugins() if each["name"] == PLUGIN_NAME]
    load_error = None
    if not found:
        safe = os.environ.get("HERMES_SAFE_MODE")
        load_error = "HERMES_SAFE_MODE is set" if safe else "it is not among the installed plugins"
    elif not found[0]["enabled"]:
        load_error = found[0].get("error") or "it gave no reason"
    elif faults.exists():
        load_error = faults.read_text(errors="replace").splitlines()[0].split(" ", 2)[2].rstrip(":")
    return {
        "version": str(getattr(hermes_cli, "__version__", "of unknown version")),
        "load_error": load_error,
        "hooks": {name: name in plugins.VALID_HOOKS and hooks.is_registered(name) for name in hooks.HOOKS},
        "methods": [
            Method(name, attached, seam.gives, seam.optional)
            for name, (seam, attached) in registry.outcomes.items()
        ],
        "can_write_files": hasattr(getattr(run_agent, "AIAgent", None), "_save_session_log"),
        "files_are_opt_in": "write_json_snapshots" in config.DEFAULT_CONFIG.get("sessions", {}),
    }


def _refuse_network(event: str, arguments: object) -> None:
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError("no network during the check")


if __name__ == "__main__":
    _path = Path(os.environ["HERMES_HOME"], _REPORT)
    sys.addaudithook(_refuse_network)
    _path.write_text(json.dumps(_observe(_path.parent)))
    os._exit(0)  # without waiting for any thread that Hermes started
