"""Run the released version of hermes-tracing, taken from this repository's history."""

import io
import os
import subprocess
import tarfile

import pytest

from tests.support.hermes import ROOT

RELEASE = "a43d1f6"


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The variables that make a process import the released package instead of this checkout."""
    archive = subprocess.run(["git", "archive", RELEASE, "hermes_tracing"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        reason = f"commit {RELEASE} is not in this clone; run `git fetch --unshallow`"
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    # Hermes loads the module that this checkout's entry point names.
    (folder / "hermes_tracing" / "plugin.py").write_text(
        "from hermes_tracing.hermes.plugin import register\n"
    )
    return {"PYTHONPATH": str(folder)}
