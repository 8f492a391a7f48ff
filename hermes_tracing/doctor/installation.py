"""Will the Hermes on this machine load the plugin? These checks are quick, so ``enable`` runs them too."""

import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

from hermes_tracing.config.reading import HomeConfig, value_at
from hermes_tracing.doctor.finding import Finding, fault
from hermes_tracing.hermes import installation
from hermes_tracing.hermes.home import inside_hermes, profile_name, root_of


def check_installation(home: Path, config: HomeConfig) -> Iterator[Finding]:
    """Yields only faults."""
    if str(value_at(config.values, "plugins", "isolation")).strip().lower() == "host":
        managed = config.pinned_by("plugins", "isolation")
        fix = f"Ask the administrator of {managed} to set it to in_process."
        yield fault(
            "isolation", installation.ISOLATION_PROBLEM, fix if managed else installation.ISOLATION_FIX
        )
    if not installation.has_plugin_folder(home) and (reason := _why_this_copy_is_not_loaded(home)):
        message = f"Hermes will not load this copy of hermes-tracing, because {reason}."
        yield fault("installation", message, install_advice(home))


def hermes_is_importable() -> bool:
    return importlib.util.find_spec("run_agent") is not None


def install_advice(home: Path) -> str:
    profile = "" if profile_name(home) == "default" else f" -p {profile_name(home)}"
    return (
        f"Run `hermes{profile} plugins install '<repository URL>#hermes_tracing' --enable`, "
        "with the address of hermes-tracing's git repository."
    )


def _why_this_copy_is_not_loaded(home: Path) -> str | None:
    if installation.runs_from_plugin_folder():
        return f"it is in {installation.PACKAGE}, and each profile loads only its own plugins folder"
    if inside_hermes():
        return None
    installs = root_of(home) / "installs"
    if any(installs.glob("*/environments")) and not installation.PACKAGE.is_relative_to(installs):
        return f"it was installed with pip, and Hermes builds its own Python environment in {installs}"
    if not hermes_is_importable():
        return f"Hermes is not in this Python ({sys.executable})"
    # Older installers keep Hermes in one fixed environment. A second Hermes may be beside this copy.
    venv = root_of(home) / "hermes-agent" / "venv"
    packages = (*venv.glob("lib/*/site-packages"), *venv.glob("Lib/site-packages"))
    if packages and not any(any(folder.glob("hermes_tracing-*.dist-info")) for folder in packages):
        return f"it is not in Hermes's Python environment, {venv}"
    return None
