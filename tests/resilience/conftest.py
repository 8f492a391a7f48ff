import pytest

from tests.support.product import Folder, Recent
from tests.support.product import guard_module as guard


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def warnings(caplog, monkeypatch):
    """Returns what has been logged as a warning so far, by any library, as if by a new process."""
    monkeypatch.setattr(guard, "_said", Recent(1000))
    return lambda: [record.getMessage() for record in caplog.records if record.levelname != "DEBUG"]
