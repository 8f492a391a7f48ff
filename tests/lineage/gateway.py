"""A real `hermes gateway run`, reached through its API server and through a chat platform."""

import json
import shutil
import socket
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from importlib.resources import files

from tests.support.hermes import BIN, wait_until

KEY = "0123456789abcdef" * 4


class Gateway:
    def __init__(self, port):
        self._port = port

    def is_up(self):
        with suppress(OSError):
            return self._request("GET", "/health")[0] == 200

    def ask(self, session_id, prompt, prefix=""):
        """The status, and the id with which the gateway says to go on."""
        body = json.dumps({"messages": [{"role": "user", "content": prompt}]})
        headers = {"Authorization": f"Bearer {KEY}", "X-Hermes-Session-Id": session_id.encode()}
        return self._request("POST", f"{prefix}/v1/chat/completions", body, headers)

    def _request(self, method, path, body=None, headers=None):
        connection = HTTPConnection("127.0.0.1", self._port, timeout=120)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            response.read()
            return response.status, response.getheader("X-Hermes-Session-Id")
        finally:
            connection.close()


@contextmanager
def run_gateway(hermes, env=None):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    api = {"ENABLED": "true", "HOST": "127.0.0.1", "PORT": str(port), "KEY": KEY}
    with (hermes.home / ".env").open("a") as file:
        file.writelines(f"API_SERVER_{name}={value}\n" for name, value in api.items())
    # With -q, which here means quiet and not a one-shot query.
    process = hermes.start(BIN / "hermes", "gateway", "run", "-q", env=env)
    gateway = Gateway(port)
    wait_until(lambda: gateway.is_up() or process.poll() is not None, "the gateway", 120)
    assert process.poll() is None, (hermes.home.parent / "output.log").read_text()
    yield gateway
    process.terminate()
    process.wait(60)


class Irc:
    """Just enough of an IRC server for people to talk to Hermes's own IRC adapter."""

    PLUGIN = "irc-for-tests"

    def __init__(self, home):
        # Before 0.17 the wheel has the adapter but not its manifest, so it is installed as a user's plugin.
        plugin = home / "plugins" / self.PLUGIN
        shutil.copytree(files("hermes_cli").parent / "plugins/platforms/irc", plugin)
        (plugin / "plugin.yaml").write_text(f"name: {self.PLUGIN}\nkind: platform\n")
        self._server = socket.create_server(("127.0.0.1", 0))
        self._server.settimeout(120)
        self.env = {
            "IRC_SERVER": "127.0.0.1",
            "IRC_PORT": str(self._server.getsockname()[1]),
            "IRC_USE_TLS": "false",
            "IRC_NICKNAME": "bot",
            "IRC_CHANNEL": "#room",
            "IRC_HOME_CHANNEL": "#room",
            "IRC_ALLOWED_USERS": "person,ann,bob",
        }

    def accept(self):
        with self._server:
            connection, _ = self._server.accept()
        with connection:
            connection.settimeout(60)
            self.stream = connection.makefile("rw", encoding="utf-8", newline="\r\n")
        self._send(":server 001 bot :Welcome", "JOIN")

    def say(self, text, answer):
        self._send(f":person!person@localhost PRIVMSG bot :{text}", answer)

    def say_in_the_room(self, nick, text, answer=None):
        self._send(f":{nick}!{nick}@localhost PRIVMSG #room :bot: {text}", answer)

    def _send(self, line, answer):
        print(line, file=self.stream, flush=True)
        if answer is not None:
            self.hear(answer)

    def hear(self, answer):
        heard = []
        with suppress(TimeoutError):
            for reply in self.stream:
                if answer.lower() in reply.lower():
                    return
                heard.append(reply)
        raise AssertionError(f"no {answer!r} among {heard}")
