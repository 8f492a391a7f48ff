"""One person asks for a risky command in a shared chat on a real gateway, and another answers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lineage.gateway import Irc, run_gateway
from tests.lineage.scene import call, open_scene

pytestmark = [pytest.mark.slow, pytest.mark.every_release]


@pytest.mark.parametrize("capture_people", [False, True])
def test_who_answered_is_recorded_and_is_sent_only_with_capture_people(tmp_path, capture_people):
    config = {
        "plugins": {"enabled": ["hermes-tracing", Irc.PLUGIN]},
        "platform_toolsets": {"irc": ["terminal"]},
        "display": {"tool_progress": "off"},
        "approvals": {"mode": "manual"},
    }
    with open_scene(tmp_path, **config) as scene, ThreadPoolExecutor() as pool:
        hermes = scene.hermes
        hermes.configure(**config, tracing={"endpoint": scene.receiver.url, "capture_people": capture_people})
        with (hermes.home / "config.yaml").open("a") as file:
            file.write("group_sessions_per_user: false\n")
        scene.plan = {"risky": [call("terminal", command=f"rm -rf ./{name}") for name in ("absent", "kept")]}
        irc = Irc(hermes.home)
        connected = pool.submit(irc.accept)
        with run_gateway(hermes, irc.env):
            connected.result()
            with irc.stream:
                # Each request offers "always" as an answer.
                irc.say_in_the_room("ann", "<<risky>>", "always")
                irc.say_in_the_room("bob", "/approve", "always")
                irc.say_in_the_room("person", "/deny", "Done with risky.")
                scene.wait_for("risky")
    keys = ("target", "outcome", "asked_by", "approval", "approved_by")
    assert [tuple(map(row.get, keys)) for row in hermes.tracing_json("actions")] == [
        ("rm -rf ./kept", "tool_not_run", "ann", "deny", "person"),
        ("rm -rf ./absent", "ok", "ann", "once", "bob"),
    ]
    sent = [span.get("user.id") for span in scene.receiver.named("approval")]
    assert sent == (["bob", "person"] if capture_people else [None, None])
    assert ("'bob'" in str([span.attributes for span in scene.spans])) is capture_people
