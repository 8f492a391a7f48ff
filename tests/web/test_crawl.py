"""Every link and form of every view, in each form of the page, on the homes of `real_home`."""

import re
from urllib.parse import parse_qsl, urlsplit

import pytest
import requests

from tests.web.crawl import Crawl

# The comparisons that a crawl must have made, or else it has not seen what it is meant to check.
KINDS = {
    "default": {
        "form",
        "row",
        "job",
        "skill",
        "version",
        "turn",
        "action",
        "spend",
        "call",
        "failed",
        "failed runs",
        "failed turn",
        "edits",
        "edit",
        "start",
    },
    "work": {"form", "row", "spend", "call"},
    "old": {"form", "row", "spend", "start"},
    "empty": set(),
}


@pytest.fixture
def client():
    with requests.Session() as client:
        client.trust_env = False
        yield client


@pytest.mark.parametrize("profile", KINDS)
def test_ui(client, real_ui_url, profile):
    bare, _, token = real_ui_url.partition("?")

    def fetch(query):
        answer = client.get(bare + query, timeout=60)
        assert answer.status_code == 200, query
        return None if "Content-Disposition" in answer.headers else answer.text

    assert set(Crawl(fetch).site(f"?{token}&profile={profile}", profile)) >= KINDS[profile]


@pytest.mark.parametrize("profile", KINDS)
def test_the_tab(client, real_tab_url, profile):
    dashboard = f"http://{urlsplit(real_tab_url).netloc}"
    login = re.search(r'__HERMES_SESSION_TOKEN__="([^"]+)"', client.get(dashboard, timeout=60).text)[1]

    def fetch(query):
        assert dict(parse_qsl(query[1:]))["profile"] == profile
        url = f"{dashboard}/api/plugins/hermes-tracing/page{query}"
        answer = client.get(url, headers={"X-Hermes-Session-Token": login}, timeout=60)
        assert answer.status_code == 200, query
        return answer.json().get("html")

    assert set(Crawl(fetch).site(f"?profile={profile}", profile)) >= KINDS[profile]


@pytest.mark.parametrize("flags", [(), ("--content",)])
def test_a_report_of_each_family(real, command, tmp_path, flags):
    crawl, path = Crawl(None), tmp_path / "report.html"
    for family in {each["root_session_id"] for each in command.json("list")}:
        command.run("report", family, "--output", path, *flags)
        crawl.report(path.read_text())
    assert set(crawl.agreed) == {"row", "call", "failed", "failed turn", "edits", "edit", "start"}
