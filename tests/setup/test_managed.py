"""The config.yaml and .env that an administrator lays over every home's."""

import pytest

from tests.support.hermes import HERMES_VERSION
from tests.support.product import read_home_config

ENABLED = "plugins: {enabled: [hermes-tracing]}\n"


@pytest.fixture
def managed(tmp_path, monkeypatch):
    folder = tmp_path / "managed"
    folder.mkdir()
    monkeypatch.setenv("HERMES_MANAGED_DIR", str(folder))
    return folder


@pytest.mark.every_release
def test_it_counts_wherever_it_does_for_hermes(hermes, receiver, managed):
    hermes.env["HERMES_MANAGED_DIR"] = str(managed)
    hermes.configure(plugins={"enabled": []}, tracing={"trajectories": "all"})
    (managed / "config.yaml").write_text(ENABLED + "tracing: {trajectories: 'off'}")
    hermes.python("new_agent(session_id='s').run_conversation('Go.')")
    hermes.deliver()
    config = read_home_config(hermes.home)
    assert config.enabled == bool(receiver.spans) == (HERMES_VERSION >= (0, 17))
    assert not [keys for keys in hermes.files().values() if "session_type" in keys]


def test_it_wins_key_by_key(home, managed, monkeypatch):
    home.configure(
        timeout=1, service_name="mine", headers={"a": "mine", "b": "mine"}, resource_attributes={"c": 1}
    )
    (home.path / ".env").write_text(f"KEY=mine\nHERMES_MANAGED_DIR={managed}\n")
    monkeypatch.setenv("HERMES_MANAGED_DIR", str(managed / "missing"))
    (managed / ".env").write_text("KEY=theirs\n")
    (managed / "config.yaml").write_text(
        "tracing: {timeout: 2, headers: {b: '${KEY}'}, resource_attributes: }"
    )
    settings = read_home_config(home.path).settings
    assert (settings.timeout, settings.service_name, settings.resource_attributes) == (2, "mine", {"c": 1})
    assert settings.headers == {"a": "mine", "b": "theirs"}


@pytest.mark.usefixtures("probed_once")
def test_a_broken_file_leaves_the_other_in_force(home, managed):
    home.configure()
    (managed / "config.yaml").write_text("tracing: [")
    (trouble,) = home.doctor(1).values()
    assert f"{managed / 'config.yaml'} is ignored" in trouble.message
    home.config.write_text("tracing: [")
    (managed / "config.yaml").write_text(ENABLED)
    assert set(home.doctor(1)) == {"settings"}


@pytest.mark.usefixtures("probed_once")
def test_the_commands_name_it_where_it_overrules_them(home, managed, receiver, dead_url):
    file = managed / "config.yaml"
    file.write_text(ENABLED + f"tracing: {{endpoint: '{receiver.url}'}}")
    assert home.doctor(0) == {}
    assert f"stays enabled, because {file}" in home.run("disable", code=1).err
    assert f"{file} overrides the endpoint" in home.run("enable", "--endpoint", dead_url).err
    home.configure()
    for text in ("plugins: {enabled: [other]}", "plugins: {disabled: [hermes-tracing]}"):
        file.write_text(text)
        assert f"stays disabled, because {file}" in home.run("enable", code=1).err
        assert str(file) in home.doctor(1)["enabled"].message
