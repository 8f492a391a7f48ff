"""Run the released version of hermes-tracing, taken from this repository's history."""

import io
import os
import subprocess
import tarfile

import pytest

from tests.support.hermes import ROOT

RELEASE = "a43d1f6"
ENTRY_POINTS = "[hermes_agent.plugins]\nhermes-tracing = hermes_tracing.hermes.plugin\n"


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
    # Of two distributions with one name, Python uses the first on its path, so Hermes finds this entry point.
    metadata = folder / "hermes_tracing-0.1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: hermes-tracing\nVersion: 0.1.0\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    return {"PYTHONPATH": str(folder)}
