"""`report`, opened from the disk with no network."""

import pytest
from playwright.sync_api import expect

from tests.support.busy_home import HOSTILE, HOSTILE_ID, SECRET
from tests.web.pages import assert_nothing_was_injected, assert_same_figures, assert_same_tree

CONTENT = ("Migrate the orders database", "Ann", "Go ahead. The key is", "Rehearse on a copy")


@pytest.fixture
def home(installation):
    return installation.busy.path


@pytest.fixture
def report(page, installation, home, tmp_path):
    def open_report(session_id, *flags):
        path = tmp_path / "family.html"
        installation.tracing("report", session_id, "--output", path, *flags, "--home", home)
        page.context.set_offline(True)
        page.goto(path.as_uri())
        return path.read_text()

    return open_report


def test_it_has_the_figures_of_tree_and_show(page, report, installation, home):
    report("restore")
    tree = installation.tracing_json("tree", "orders", "--home", home)
    shown = installation.tracing_json("show", "restore", "--home", home)
    assert_same_tree(page, tree)
    assert_same_figures(page, shown["family_usage"])
    page.locator("[data-session=restore] a.title").click()
    expect(page.locator("#family")).to_be_hidden()
    assert_same_figures(page, shown["usage"])


def test_content_is_left_out_unless_asked_for_and_then_masked(report, home):
    text = report("orders")
    assert [each for each in (*CONTENT, "User 1001", str(home), "<script") if each in text] == []
    text = report("orders", "--content")
    assert [each for each in CONTENT if each not in text] == []
    assert SECRET not in text


@pytest.mark.parametrize("flags", [(), ("--content",)])
def test_hostile_text_stays_text(page, report, flags):
    report(HOSTILE_ID, *flags)
    assert HOSTILE in page.locator("#main").text_content()
    page.locator("li.lane a.title").first.click()
    expect(page.locator("header.title code").filter(visible=True)).to_have_text(HOSTILE_ID)
    assert_nothing_was_injected(page)


def test_a_bad_id_or_path_is_explained(installation, home, tmp_path):
    done = installation.tracing("report", "nobody", "--output", tmp_path / "a.html", "--home", home, code=1)
    assert "nobody" in done.stderr and not list(tmp_path.iterdir())
    done = installation.tracing("report", "orders", "--output", tmp_path, "--home", home, code=2)
    assert str(tmp_path) in done.stderr and "Traceback" not in done.stderr
