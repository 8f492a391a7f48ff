"""Environments that hold Hermes and nothing of ours. Building them needs a package index."""

import os
import shutil
import subprocess

import pytest

from hermes_tracing.hermes.installation import PACKAGE
from tests.support.hermes import BIN

HERMES = "hermes-agent==0.19.0"


def uv(*arguments, **options):
    subprocess.run([BIN / "uv", "--quiet", *arguments], check=True, **options)


def commit(repository):
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", "Change"]):
        subprocess.run([*git, *arguments], check=True)


@pytest.fixture
def repository(tmp_path):
    """A git repository with the package as it is in the working tree."""
    folder = tmp_path / "repository"
    shutil.copytree(PACKAGE, folder / "hermes_tracing", ignore=shutil.ignore_patterns("__pycache__"))
    commit(folder)
    return folder


@pytest.fixture(scope="session")
def plain_hermes(tmp_path_factory):
    """The ``bin`` folder of a virtual environment with only Hermes and its own dependencies."""
    folder = tmp_path_factory.mktemp("plain") / "venv"
    uv("venv", "--python", BIN / "python", folder)
    uv("pip", "install", "--compile-bytecode", "--python", folder, HERMES)
    return folder / "bin"


@pytest.fixture(scope="session")
def python_314():
    if not (python := shutil.which("python3.14")):
        reason = "python3.14 is not on the PATH"
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
    return python
