"""Setting up against real Hermes, as a user would."""

import importlib.util
import json
import re
import shlex
from pathlib import Path

import pytest

from tests.support.hermes import HERMES_PACKAGE, HERMES_VERSION
from tests.support.otlp import assert_files_match, assert_well_formed
from tests.support.product import read_home_config

pytestmark = pytest.mark.slow


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def faults(hermes, **options):
    findings = hermes.tracing_json("doctor", code=1, **options)["findings"]
    return [(each["check"], each["message"]) for each in findings if each["status"] == "fault"]


@pytest.mark.every_release
def test_enable_check_trace_and_disable(hermes, receiver):
    del hermes.env["OTEL_EXPORTER_OTLP_ENDPOINT"]
    hermes.configure(
        plugins={"enabled": [], "disabled": ["hermes-tracing"]},
        tracing={
            "service_name": "shop",
            "resource_attributes": {"team": "${TEAM}", "tier": 1},
            "colour": "red",
        },
    )
    config = hermes.home / "config.yaml"
    config.write_bytes(b"\xef\xbb\xbf# mine\r\n" + config.read_bytes().replace(b"\n", b"\r\n"))
    (hermes.home / ".env").write_text("TEAM=a\nOTEL_RESOURCE_ATTRIBUTES=tier=2\n")
    hermes.tracing("enable", "--endpoint", receiver.url)

    before = contents(hermes.home)  # HOME is inside it.
    findings = {each["check"]: each for each in hermes.tracing_json("doctor", code=1)["findings"]}
    assert contents(hermes.home) == before
    assert [check for check, each in findings.items() if each["status"] != "ok"] == ["settings"]
    assert findings["hermes"]["value"] == HERMES_PACKAGE.version
    assert {"pre_tool_call", "tool_execution"} & set(findings["hooks"]["value"])
    assert "AIAgent.run_conversation" in findings["methods"]["value"]
    assert findings["files"]["value"] == ("hermes" if HERMES_VERSION < (0, 15) else "hermes-tracing")

    # The unknown setting does not stop Hermes.
    assert "Done." in hermes.cli("chat", "-Q", "-t", "todo", "-q", "Hello").stdout
    hermes.cli("tracing", "export")
    assert_well_formed(receiver.spans)
    assert_files_match(hermes.files(), receiver.spans)
    resources = {
        tuple(span.resource[key] for key in ("service.name", "team", "tier")) for span in receiver.spans
    }
    assert resources == {("shop", "a", "2")}

    hermes.cli("tracing", "disable")
    assert re.search(
        "invalid choice|is not a `hermes` command", hermes.cli("tracing", "doctor", code=2).stderr
    )


def test_hermes_passes_on_our_exit_codes(hermes, dead_url):
    done = hermes.cli("tracing", "doctor", "--json", env={"OTEL_EXPORTER_OTLP_ENDPOINT": dead_url}, code=1)
    assert [each["check"] for each in json.loads(done.stdout)["findings"] if each["mend"]] == ["endpoint"]
    assert "must be a URL" in hermes.cli("tracing", "enable", "--endpoint", "nowhere", code=2).stderr
    assert "usage: hermes tracing" in hermes.cli("tracing", code=2).stderr


def test_hermes_chooses_the_profile(hermes):
    work = hermes.home / "profiles" / "work"
    work.mkdir(parents=True)
    hermes.tracing("enable", "--home", work)
    (hermes.home / "active_profile").write_text("work\n")
    (hermes.home / ".env").write_text("OTEL_TRACES_EXPORTER=none\n")
    assert "Nothing is waiting" in hermes.cli("-p", "default", "tracing", "export", "--home", work).stdout
    hermes.cli("-p", "default", "tracing", "disable")
    assert (read_home_config(hermes.home).enabled, read_home_config(work).enabled) == (False, True)


def test_a_suggested_command_can_be_pasted_and_acts_on_the_same_profile(hermes, receiver):
    work = hermes.home / "profiles" / "work"
    work.mkdir(parents=True)
    (work / "config.yaml").write_text("plugins: {enabled: [hermes-tracing]}")
    hermes.env |= {"PATH": str(hermes.workdir), "OTEL_EXPORTER_OTLP_ENDPOINT": ""}
    said = hermes.cli("-p", "work", "tracing", "enable").stdout
    suggested = re.search("To send them: `(.*)`", said)[1].replace("http://127.0.0.1:4318", receiver.url)
    hermes.run(*shlex.split(suggested))
    assert receiver.url in (work / "config.yaml").read_text()
    assert receiver.url not in (hermes.home / "config.yaml").read_text()


def test_the_doctor_names_a_method_that_hermes_lacks(hermes, tmp_path):
    source = Path(importlib.util.find_spec("run_agent").origin).read_text(encoding="utf-8")
    owner = 'next(each for each in AIAgent.__mro__ if "_compress_context" in vars(each))'
    (tmp_path / "run_agent.py").write_text(f"{source}\ndel {owner}._compress_context\n", encoding="utf-8")
    assert faults(hermes, env={"PYTHONPATH": str(tmp_path)}) == [
        ("methods", "This Hermes has no AIAgent._compress_context. Lost without it: compress spans.")
    ]


def test_the_doctor_says_why_hermes_cannot_be_imported(hermes, tmp_path):
    (tmp_path / "run_agent.py").write_text("import half_removed_dependency\n")
    ((check, message),) = faults(hermes, env={"PYTHONPATH": str(tmp_path)})
    assert (check, "No module named 'half_removed_dependency'" in message) == ("hermes", True)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [("raise ImportError('no dotenv here')", "no dotenv here"), ("raise ValueError('SECRET')", "ValueError")],
)
def test_a_crash_while_reading_the_settings_is_reported_once(hermes, damage, cause):
    hermes.faults_expected = True
    hermes.python(f"""
        import run_agent
        from tests.support.product import config

        def broken(home):
            {damage}

        config.read_home_config = broken
        for _ in range(2):
            assert new_agent().run_conversation("Go.")["final_response"] == "Done."
    """)
    log = (hermes.home / "logs" / "errors.log").read_text()
    (line,) = [line for line in log.splitlines() if "hermes-tracing:" in line]
    assert "nothing is traced" in line and cause in line and "SECRET" not in log
    assert hermes.files() == {}
    ((check, message),) = faults(hermes)
    assert check == "faults" and cause in message


def test_the_doctor_notices_safe_mode(hermes):
    (hermes.home / ".env").write_text("HERMES_SAFE_MODE=1\n")
    assert faults(hermes) == [("loading", "Hermes does not load the plugin: HERMES_SAFE_MODE is set.")]
