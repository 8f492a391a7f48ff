import logging
import os

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support", "tests.lineage.scene")

from tests.support.hermes import Hermes  # noqa: E402
from tests.support.otlp import Receiver  # noqa: E402
from tests.support.product import Reply, ScriptedModel  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path_factory, caplog):
    """Code that runs inside the test process sees no real home, and no error of ours goes unnoticed."""
    user_home = tmp_path_factory.mktemp("user")
    monkeypatch.setenv("HERMES_HOME", str(user_home / ".hermes"))
    monkeypatch.setenv("HERMES_MANAGED_DIR", os.devnull)
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    yield
    warnings = [
        record.getMessage() for record in caplog.get_records("call") if record.levelno >= logging.WARNING
    ]
    assert not [message for message in warnings if "internal error" in message]


@pytest.fixture
def model():
    """Set `model.script` to a function from a Request to a Reply."""
    with ScriptedModel(lambda request: Reply("Done.")) as model:
        yield model


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def hermes(tmp_path, model, receiver):
    """A scratch home with the plugin enabled. OTEL_EXPORTER_OTLP_ENDPOINT in `hermes.env` is the receiver."""
    with Hermes(tmp_path, model.url) as hermes:
        hermes.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = receiver.url
        yield hermes
