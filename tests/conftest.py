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

# These files give the same result on every Hermes, except for their tests that say otherwise.
NO_HERMES = """
    test_capture_imports test_docs test_tool_results
    history/test_adoption history/test_backfill history/test_corrections history/test_old_reviews
    history/test_contradictions history/test_review_note setup/test_help
    history/test_rules history/test_updates reading/test_commands
    resilience/test_folding resilience/test_formats resilience/test_journal resilience/test_masking
    resilience/test_masking_rates resilience/test_metrics resilience/test_outgoing resilience/test_sending
    resilience/test_store resilience/test_values
    setup/test_config_edit setup/test_config_limits setup/test_connection setup/test_other_users
    setup/test_proxies setup/test_settings
"""


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    modules = {f"tests.{name.replace('/', '.')}" for name in NO_HERMES.split()}
    for item in items:
        needs_hermes = "hermes" in item.fixturenames or item.get_closest_marker("every_release")
        if item.module.__name__ in modules and not needs_hermes:
            item.add_marker("no_hermes")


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
def hermes(request, tmp_path, model, receiver):
    """A scratch home with the plugin enabled. OTEL_EXPORTER_OTLP_ENDPOINT in `hermes.env` is the receiver."""
    with Hermes(tmp_path, model.url) as hermes:
        hermes.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = receiver.url
        hermes.cold_start |= bool(request.node.get_closest_marker("cold_start"))
        yield hermes
