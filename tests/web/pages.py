"""Read figures off a page, and compare them with a command's JSON."""

import pytest


def figure(page, name):
    return page.locator(f"[data-figure={name}]").filter(visible=True).inner_text().split()[0]


def assert_same_cost(text, usage):
    if usage["cost_usd"] is None:
        assert text in ("unknown", "not recorded") or text.endswith(" tokens in")
        return
    rounding = 0.0051 if usage["cost_usd"] >= 10 else 0.000051
    assert float(text.strip("$+").replace(",", "")) == pytest.approx(usage["cost_usd"], abs=rounding)
    assert text.endswith("+") == bool(usage["unpriced_calls"] or usage["unrecorded_sessions"])


def assert_same_figures(page, usage):
    assert_same_cost(figure(page, "cost"), usage)
    shown = [int(figure(page, name).rstrip("+").replace(",", "")) for name in ("calls", "input", "output")]
    assert shown == [usage["calls"], usage["input_tokens"], usage["output_tokens"]]


def lanes(page):
    """The depth, id and own cost of each row of the Family view."""
    return page.locator("li.lane").evaluate_all(
        """lanes => lanes.map(lane =>
            [lane.ariaLevel - 1, lane.dataset.session, lane.querySelector(".own [title]").textContent])"""
    )


def assert_same_tree(page, tree):
    shown = lanes(page)
    assert [row[:2] for row in shown] == [[each["depth"], each["own_session_id"]] for each in tree]
    for (*_, cost), session in zip(shown, tree, strict=True):
        assert_same_cost(cost, session["usage"])


def assert_nothing_was_injected(page):
    assert (
        page.locator("#main").locator("img, script, style, #injected, [onerror], [onmouseover]").count() == 0
    )
    assert page.evaluate("window.injected") is None
