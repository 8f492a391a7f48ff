import pytest

from hermes_tracing.util import guard
from hermes_tracing.util.folder import Folder
from hermes_tracing.util.recent import Recent


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def warnings(caplog, monkeypatch):
    """Returns what has been logged as a warning so far, by any library, as if by a new process."""
    monkeypatch.setattr(guard, "_said", Recent(1000))
    return lambda: [record.getMessage() for record in caplog.records if record.levelname != "DEBUG"]
