"""The TUI's back end, spoken to as its front end does: JSON-RPC on standard input and output."""

import json
import subprocess
import sys

import pytest

from tests.lineage.scene import lineage
from tests.support.hermes import HERMES_VERSION

pytestmark = pytest.mark.slow


@pytest.mark.every_release
@pytest.mark.skipif(
    HERMES_VERSION >= (0, 22) and sys.version_info < (3, 14),
    reason="it imports only on Python 3.14",
)
def test_background_and_branch_name_the_session_that_they_came_from(scene):
    hermes = scene.hermes
    command = [sys.executable, "-m", "tui_gateway.entry"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=hermes.env, cwd=hermes.workdir, encoding="utf-8", **pipes) as backend:

        def request(method, until=None, **params):
            message = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(message), file=backend.stdin, flush=True)
            # Every line must parse, since a stray one of ours would break the front end.
            for answer in map(json.loads, backend.stdout):
                assert "error" not in answer
                if answer.get("params", {}).get("type") == until if until else answer.get("id") == method:
                    return answer.get("result")
            raise AssertionError("the back end has gone")

        try:
            tab = request("session.create")["session_id"]
            request("prompt.submit", "message.complete", session_id=tab, text="<<first>>")
            request("prompt.background", "background.complete", session_id=tab, text="<<errand>>")
            tab = request("session.branch", session_id=tab)["session_id"]
            request("prompt.submit", "message.complete", session_id=tab, text="<<branch>>")
        finally:
            backend.kill()
    hermes.deliver()

    scene.assert_complete()
    first = scene.session("first")
    assert (*lineage(first), first["hermes.platform"]) == ("user", None, None, "tui")
    assert lineage(scene.session("errand")) == ("user", first["session.id"], "background")
    assert lineage(scene.session("branch")) == ("user", first["session.id"], "branch")
