"""What needs a browser, on the homes of `real_home`. The fixture `page` fails a test on any script error."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.product import story
from tests.web.conftest import Site
from tests.web.real_home import TITLE

PHONE = {"width": 390, "height": 700}


@pytest.fixture(params=["ui", "tab"])
def site(request, page, real):
    return Site(page, request.getfixturevalue(f"real_{request.param}_url"), real)


@pytest.fixture
def tab(page, real_tab_url, real):
    return Site(page, real_tab_url, real)


@pytest.fixture
def talk(command):
    return command.ids("--type", "user", "--platform", "cli")[0]


@pytest.fixture
def views(command, talk):
    chat = command.ids("--type", "user", "--platform", "irc")[0]
    return [
        {"since": "all"},
        {"family": chat},
        {"session": talk, "at": "failure"},
        {"session": talk, "tab": "transcript"},
        {"view": "changes"},
        {"view": "actions"},
        {"view": "skills", "skill": story.SKILL},
        {"profile": "old"},
        {"profile": "empty"},
        {"since": "soon"},
    ]


def open_view(site, query):
    return site.open(**{"profile": "default"} | query)


def violations(page, context=None):
    found = Axe().run(page, context=context).response["violations"]
    return [
        (each["id"], node["html"][:150], node["failureSummary"][:220])
        for each in found
        for node in each["nodes"][:3]
    ]


def test_the_views_are_accessible_in_light_and_dark(page, real_ui_url, real, views):
    found = []
    for query in views:
        open_view(Site(page, real_ui_url, real), query)
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            found += violations(page)
    assert not found, "\n".join(map(str, found))


@pytest.mark.parametrize("theme", ["Nous Blue", "Hermes Teal"])
def test_the_tab_is_accessible_in_a_light_and_a_dark_theme(tab, views, theme):
    page = tab.open("default")
    page.get_by_role("button", name="Switch theme").click()
    page.get_by_role("option", name=theme).first.click()
    found = []
    for query in views[:5]:
        open_view(tab, query)
        found += violations(page, "[data-plugin=hermes-tracing]")
    assert not found, "\n".join(map(str, found))


def test_a_report_is_accessible_and_prints_every_view(page, command, talk, tmp_path):
    command.run("report", talk, "--content", "--output", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    assert violations(page) == []
    page.get_by_role("link", name="1 failed turn").click()
    expect(page.locator("#family")).to_be_hidden()
    expect(page.locator(":target")).to_be_in_viewport()
    page.emulate_media(color_scheme="dark")
    assert violations(page) == []
    page.emulate_media(media="print")
    expect(page.locator(".view").filter(visible=True)).to_have_count(5)


def test_no_label_is_cut_on_a_phone(site, views):
    site.page.set_viewport_size(PHONE)
    for query in views[:4]:
        cut = (
            open_view(site, query)
            .locator(".about > .chip")
            .evaluate_all(
                """chips => chips.filter(chip => chip.scrollWidth > chip.clientWidth + 1
                || chip.getBoundingClientRect().right > chip.parentNode.getBoundingClientRect().right + 1
            ).map(chip => chip.textContent)"""
            )
        )
        assert cut == [], query


def test_back_returns_to_the_place(site, talk):
    site.page.set_viewport_size(PHONE)
    page = site.open("default", session=talk, tab="transcript")
    result = page.locator(".from-tool details").last
    result.locator("summary").click()
    link = page.locator(".started a").last
    link.click()
    expect(page.locator(".chain li")).to_have_count(3)
    page.go_back()
    expect(link).to_be_in_viewport()
    expect(result).to_have_attribute("open", "")
    link.click()
    page.locator(".chain a").click()
    expect(page.locator(".started .marked")).to_be_in_viewport()


def test_back_leaves_no_unseen_filter(site):
    page = site.open("default")
    page.get_by_text("Filters", exact=True).click()
    page.get_by_text("Failed", exact=True).click()
    page.get_by_role("button", name="Apply").click()
    expect(page.locator(".applied")).to_contain_text("Status: failed")
    page.go_back()
    expect(page.locator(".applied a")).to_have_count(0)
    page.get_by_role("searchbox").fill(TITLE)
    page.keyboard.press("Enter")
    expect(page.locator(".applied a")).to_have_text([f"Search: {TITLE}"])


def test_the_filters_close_when_the_focus_leaves_them(site):
    page = site.open("default")
    page.get_by_text("Filters", exact=True).click()
    page.get_by_role("button", name="Apply").focus()
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Apply")).to_be_hidden()


def test_live_says_when_it_is_not(site):
    page = site.open("default")
    panel = page.locator("#running")
    page.locator("h2").first.select_text()
    expect(panel).to_have_attribute("data-stale", "selected", timeout=20_000)
    page.route(lambda url: "view=running" in url, lambda route: None)  # as if the server were suspended
    page.evaluate("getSelection().removeAllRanges()")
    expect(panel).to_have_attribute("data-stale", "silent", timeout=20_000)


def test_the_tab_stays_with_hermess_profile(tab, talk):
    page = tab.open("default", family=talk)

    def choose(name):
        page.locator("aside").get_by_role("combobox").click()
        page.get_by_role("option", name=name).click()

    def expect_overview_of(profile, rows):
        expect(page.locator(".profile")).to_have_text(f"Profile: {profile}")
        expect(page.locator("[data-family]")).to_have_count(rows)

    choose("work")
    expect_overview_of("work", 2)
    page.locator("a.title").first.click()
    expect(page.locator("#family")).to_be_visible()
    page.get_by_role("link", name="Lineage").click()
    expect_overview_of("work", 2)
    page.go_back()
    expect(page.locator("#family")).to_be_visible()
    choose("default")
    expect_overview_of("default", 2)


def test_a_failed_request_in_the_tab_can_be_tried_again(tab):
    page = tab.open("default")
    page.route(lambda url: "view=changes" in url, lambda route: route.abort(), times=1)
    page.get_by_role("link", name="Changes").click()
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".change")).to_have_count(1)
