"""A simulation, on Hermes 0.19, of how Hermes's installer packages and starts later releases."""

import json
import shlex
import tomllib

import pytest
import yaml

from hermes_tracing.hermes.installation import PACKAGE, copy_plugin_folder
from hermes_tracing.model.lineage import SessionType
from tests.install.conftest import HERMES, uv

# Hermes builds its environment as a uv workspace, with a generated member for each plugin.
WORKSPACE = """
[project]
name = "hermes-agent"
version = "0"
requires-python = "==3.14.*"
dependencies = ["plugin"]
optional-dependencies.otlp = ["opentelemetry-sdk==1.39.1", "opentelemetry-exporter-otlp-proto-http==1.39.1"]

[tool.uv]
workspace.members = ["plugin"]
sources.plugin.workspace = true
"""
LAUNCHER = """#!{python}
import os, site, sys
site.addsitedir({packages!r})
os.environ["PYTHONPATH"] = {packages!r}
from hermes_cli.main import main
sys.exit(main())
"""


def test_the_declared_dependencies_resolve_beside_hermess_pins(tmp_path, python_314):
    declared = yaml.safe_load((PACKAGE / "plugin.yaml").read_text())["python_dependencies"]
    (tmp_path / "pyproject.toml").write_text(WORKSPACE)
    (tmp_path / "plugin").mkdir()
    (tmp_path / "plugin" / "pyproject.toml").write_text(
        f'[project]\nname = "plugin"\nversion = "0"\ndependencies = {json.dumps(declared)}\n'
    )
    uv("lock", "--python", python_314, cwd=tmp_path)
    packages = tomllib.loads((tmp_path / "uv.lock").read_text())["package"]
    assert {each["name"]: each["version"] for each in packages}["opentelemetry-exporter-otlp"] == "1.39.1"


@pytest.fixture(scope="module")
def launcher(tmp_path_factory, python_314):
    """A folder whose `hermes` starts on a Python without packages, and adds them as a site directory."""
    folder = tmp_path_factory.mktemp("managed")
    uv("venv", "--python", python_314, folder / "bare")
    uv("pip", "install", "--compile-bytecode", "--python", python_314, "--target", folder / "site", HERMES)
    # Hermes 0.19's thread pool uses internals that Python 3.14 removed, so it could start no subagent.
    pool = folder / "site" / "tools" / "daemon_pool.py"
    pool.unlink()  # It may be a hard link into uv's cache.
    pool.write_text("from concurrent.futures import ThreadPoolExecutor as DaemonThreadPoolExecutor\n")
    script = folder / "hermes"
    script.write_text(LAUNCHER.format(python=folder / "bare/bin/python", packages=str(folder / "site")))
    script.chmod(0o755)
    return folder


@pytest.fixture
def managed(hermes, launcher):
    del hermes.env["OTEL_EXPORTER_OTLP_ENDPOINT"]
    hermes.env |= {"PATH": f"{launcher}:{hermes.env['PATH']}", "TMPDIR": str(hermes.home.parent)}
    copy_plugin_folder(PACKAGE, hermes.home)
    return hermes


def test_a_turn_is_traced_and_doctor_passes(managed):
    managed.run("hermes", "-z", "Go.")
    assert [file["session_type"] for file in managed.files().values()] == ["user"]
    assert "Found no faults." in managed.run("hermes", "tracing", "doctor").stdout


def test_the_demo_and_its_suggestions_work(managed):
    output = managed.run("hermes", "tracing", "demo").stdout
    suggestions = [shlex.split(line) for line in output.splitlines() if line.startswith("  hermes tracing ")]
    for suggestion, expected in zip(suggestions, [*["review"] * 4, "nightly"], strict=True):
        assert expected in managed.run(*suggestion).stdout
    sessions = json.loads(managed.run("hermes", "tracing", "list", "--json", *suggestions[0][-2:]).stdout)
    assert {session["session_type"] for session in sessions} == set(SessionType)
