"""Commands take the way that Hermes would: through the proxy of the home's environment."""

import pytest

from tests.support.otlp import Receiver
from tests.support.product import proxy_for, read_settings


@pytest.fixture
def proxy():
    """It forwards nothing."""
    with Receiver() as proxy:
        yield proxy.url


@pytest.mark.usefixtures("probed_once")
@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_the_homes_proxy_is_used_and_named(home, receiver, proxy, protocol, monkeypatch):
    home.configure(endpoint=receiver.grpc_url if protocol == "grpc" else receiver.url, protocol=protocol)
    home.add_spans()
    (home.path / ".env").write_text(f"http_proxy={proxy.replace('//', '//me:SECRET@')}\n")
    home.run("export", code=1)
    trouble = home.doctor(1)["endpoint"]
    assert f"through the proxy {proxy.removeprefix('http://')}" in trouble.message
    assert "no_proxy" in trouble.mend
    assert "SECRET" not in str(home.findings)
    assert receiver.requests == []

    monkeypatch.setenv("http_proxy", proxy)
    (home.path / ".env").write_text("no_proxy=127.0.0.1\n")
    home.run("export")
    assert len(receiver.spans) == 3
    assert home.doctor(0) == {}
    assert "the proxy" not in str(home.findings)


@pytest.mark.parametrize(
    ("endpoint", "variables", "chosen"),
    [
        ("http://a.test", {"HTTP_PROXY": "p", "https_proxy": "q"}, "p"),
        ("https://a.test", {"HTTP_PROXY": "p", "https_proxy": "q", "HTTPS_PROXY": "r"}, "q"),
        ("https://a.test", {"ALL_PROXY": "p"}, "p"),
        ("http://a.test", {"HTTP_PROXY": "p", "http_proxy": ""}, None),
        ("http://a.test", {"http_proxy": "p", "NO_PROXY": "b, .TEST"}, None),
        ("http://a.test", {"http_proxy": "p", "no_proxy": "est,"}, "p"),
        ("http://a.test:1", {"http_proxy": "p", "no_proxy": "a.test:1"}, None),
        ("http://a.test", {"http_proxy": "p", "no_proxy": "*"}, None),
        ("http://127.0.0.2", {"http_proxy": "p", "no_proxy": "127.0.0.0/8"}, None),
        ("http://[::1]:1", {"http_proxy": "p", "no_proxy": "::1"}, None),
    ],
)
def test_which_variable_applies(endpoint, variables, chosen):
    assert proxy_for(read_settings({"endpoint": endpoint}, variables)) == (chosen and f"http://{chosen}")
