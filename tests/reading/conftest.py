import pytest

from tests.history.homes import Home
from tests.reading.traced import Traced


@pytest.fixture
def home(tmp_path, capsys):
    return Home(tmp_path / "old-home", capsys)


@pytest.fixture
def traced(home):
    traced = Traced(home)
    yield traced
    traced.journal.close()
