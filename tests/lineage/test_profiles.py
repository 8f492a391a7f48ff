"""One gateway that serves three profiles."""

import json

import pytest

from tests.lineage.gateway import KEY, run_gateway
from tests.lineage.scene import call, delegate, open_scene
from tests.support.hermes import HERMES_VERSION, TODO, wait_until
from tests.support.otlp import Receiver, assert_files_match, assert_well_formed, outline, without_titles
from tests.support.product import scratch

pytestmark = pytest.mark.slow


def test_each_profile_uses_its_own_home_and_settings(tmp_path):
    with open_scene(tmp_path, gateway={"multiplex_profiles": True}) as scene, Receiver() as work_receiver:
        hermes = scene.hermes
        work, private = hermes.home / "profiles" / "work", hermes.home / "profiles" / "private"
        work_config = {
            "tracing": {"endpoint": work_receiver.url, "capture_content": True},
            "skills": {"creation_nudge_interval": 3},
        }
        scratch.write_config(work, hermes.model_url, work_config)
        scratch.write_config(private, hermes.model_url, {"plugins": {"enabled": []}})
        (hermes.home / ".env").write_text("OTEL_SERVICE_NAME=at-home\n")
        if HERMES_VERSION >= (0, 22):  # Each profile has its own key.
            for profile in (work, private):
                (profile / ".env").write_text(f"API_SERVER_KEY={KEY}\n")
        scene.plan["at work"] = [delegate("child"), call(TODO)]

        with run_gateway(hermes) as gateway:
            for prefix, cue in {"": "at home", "/p/work": "at work", "/p/private": "in private"}.items():
                assert gateway.ask("same-id", f"<<{cue}>>", prefix)[0] == 200
            scene.wait_for("at home")
            wait_until(lambda: len(work_receiver.named("invoke_agent")) == 3, "the work profile's turns")

        assert outline(without_titles(scene.spans)) == [
            "session user",
            "  invoke_agent user",
            "    chat scripted",
        ]
        assert outline(work_receiver.spans, "session") == [
            "session user",
            "  session subagent",
            "  session review_agent",
        ]
        for home, receiver, profile, service in (
            (hermes.home, scene.receiver, "default", "at-home"),
            (work, work_receiver, "work", "hermes-agent"),
        ):
            assert_well_formed(receiver.spans)
            assert {span["hermes.profile"] for span in receiver.named("session")} == {profile}
            assert {span.resource["service.name"] for span in receiver.spans} == {service}
            assert {"gen_ai.input.messages" in span.attributes for span in receiver.named("chat")} == {
                home == work
            }
            files = {path.name: json.loads(path.read_bytes()) for path in home.glob("sessions/session_*")}
            assert_files_match(files, receiver.spans)
        assert scene.asked["in private"] == 1
        assert not [*private.glob("tracing"), *private.glob("sessions/session_*")]
