"""Is Hermes here, does it load the plugin, and who writes the trajectory files?"""

import importlib.util
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from hermes_tracing.doctor.advice import command_line, program
from hermes_tracing.doctor.finding import Finding, fault, ok, warning
from hermes_tracing.doctor.probe import Attachment, ProbeError, probe
from hermes_tracing.hermes.config import HomeConfig, is_listed
from hermes_tracing.hermes.yaml_edit import value_at
from hermes_tracing.settings import Settings
from hermes_tracing.util.text import counted

_OLDEST, _NEWEST = (0, 13), (0, 19)
_TESTED = "Hermes {}.{} to {}.{}".format(*_OLDEST, *_NEWEST)
_UPGRADE = f"Upgrade hermes-tracing, or use a release that it is tested with: {_TESTED}."


def check_hermes(home: Path, config: HomeConfig) -> Iterator[Finding]:
    attachment = None
    if importlib.util.find_spec("run_agent") is None:
        yield fault("hermes", f"Hermes is not in this Python ({sys.executable}).", _install_advice(home))
    else:
        try:
            attachment = probe(home)
        except ProbeError as error:
            yield fault(
                "hermes",
                f"Hermes is in this Python ({sys.executable}), but cannot be imported: {error}",
                "Repair Hermes's installation; `hermes doctor` may say more.",
            )
        else:
            yield _version(attachment.version)
    yield _enabled(home, config)
    if attachment:
        yield from _attached(attachment)
        snapshots = bool(value_at(config.values, ("sessions", "write_json_snapshots")))
        yield _writer(home, config.settings, attachment, snapshots)


def _install_advice(home: Path) -> str:
    root = home.parent.parent if home.parent.name == "profiles" else home
    inner = "venv/Scripts/python.exe" if sys.platform == "win32" else "venv/bin/python"
    candidates = (root / "hermes-agent" / inner, Path("/usr/local/lib/hermes-agent", inner))
    python = next((path for path in candidates if path.exists()), "HERMES_PYTHON")
    return (
        f"Install hermes-tracing beside Hermes, and run that copy: `uv pip install --python {python} .` "
        "in a clone of hermes-tracing."
    )


def _version(version: str) -> Finding:
    message = f"Hermes {version} is in this Python ({sys.executable})."
    if _OLDEST <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= _NEWEST:
        return ok("hermes", message, version)
    mend = f"hermes-tracing is tested with {_TESTED}. `{program()} demo` tries this release."
    return warning("hermes", message, mend, version)


def _enabled(home: Path, config: HomeConfig) -> Finding:
    managed = config.switched_by()
    path = managed or home / "config.yaml"
    if config.enabled:
        return ok("enabled", f"The plugin is enabled in {path}.")
    mend = "Ask that file's administrator." if managed else f"Run {command_line(home, 'enable')}."
    if not (managed or config.is_readable):
        return fault("enabled", f"The plugin is off, because {path} is unusable.", "Mend that file first.")
    if is_listed(config.values, "disabled"):
        return fault("enabled", f"The plugin is listed under plugins.disabled in {path}.", mend)
    return fault("enabled", f"The plugin is not enabled in {path}.", mend)


def _attached(attachment: Attachment) -> Iterator[Finding]:
    if error := attachment.load_error:
        mend = "Unset it." if "SAFE_MODE" in error else "Install the newest hermes-tracing into this Python."
        yield fault("loading", f"Hermes does not load the plugin: {error}.", mend)
        return
    if hooks := [name for name, attached in attachment.hooks.items() if attached]:
        yield ok("hooks", f"Registered: {', '.join(hooks)}.", hooks)
    for name in attachment.hooks:
        if name not in hooks:
            yield fault(
                "hooks", f"The hook {name} is not registered, so tools are timed less well.", _UPGRADE, name
            )
    if methods := [method.name for method in attachment.methods if method.attached]:
        yield ok("methods", f"Wrapped {counted(len(methods), 'method')}: {', '.join(methods)}.", methods)
    elif not attachment.methods:
        yield fault("methods", "The plugin loaded but wrapped nothing, so nothing is traced.", _UPGRADE)
    for method in attachment.methods:
        if not (method.attached or method.optional):
            message = f"This Hermes has no {method.name}. Lost without it: {method.gives}."
            yield fault("methods", message, _UPGRADE, method.name)


def _writer(home: Path, settings: Settings, attachment: Attachment, snapshots: bool) -> Finding:
    sessions = home / "sessions"
    hermes_writes = attachment.can_write_files and (snapshots or not attachment.files_are_opt_in)
    if hermes_writes:
        ours = {
            "all": "hermes-tracing adds the lineage, and writes those that Hermes leaves out.",
            "existing": "hermes-tracing adds the lineage.",
            "off": "They get no lineage, because tracing.trajectories is off.",
        }[settings.trajectories]
        return ok("files", f"Hermes writes the trajectory files in {sessions}. {ours}", "hermes")
    if settings.trajectories == "all":
        return ok("files", f"hermes-tracing writes the trajectory files in {sessions}.", "hermes-tracing")
    message = f"Nobody writes trajectory files, as tracing.trajectories is {settings.trajectories}."
    if settings.trajectories == "off":
        return ok("files", message, "nobody")
    return warning("files", message, "If you want them, set tracing.trajectories to all.", "nobody")
