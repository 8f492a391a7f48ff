"""One question has one answer, whichever command asks it, and before `backfill` as well as after."""

import re
import sqlite3

import pytest

from tests.history.homes import CHILD_AGENT, SUMMARY, delegation, id_at, turn
from tests.history.test_calls import patch, with_one_id
from tests.reading.traced import chat
from tests.support.product import Address, Transcript, answer, refresh


def page(home, **address):
    return answer(home.path, Address(address.items()))


def turns_of(home, session_id):
    (shown,) = (each for each in home.json("tree", "--calls") if each["own_session_id"] == session_id)
    return sum(call["name"].startswith("invoke_agent") for call in shown["calls"])


def test_usage_and_tree_agree_on_a_family_whose_parent_is_known_only_by_its_file(home, traced):
    talk = turn("hello", delegation("look"))
    root = home.row(0, talk, ended=(5, "compression"))
    home.file(
        5,
        [SUMMARY, *talk],
        session_type="compression_split",
        parent_session_id=root,
        own_session_id=id_at(5),
        root_session_id=root,
    )
    # A live child of a parent that has no identity takes that parent for its root.
    traced.turn(traced.session("child", 6, "subagent", traced.unpublished(id_at(5))), 6, chat())
    assert [each["depth"] for each in home.json("tree")] == [0, 1, 2]
    groups = home.json("usage", "--by", "family")["groups"]
    assert [(each["family"], each["sessions"]) for each in groups] == [(root, 3)]


def test_the_page_finds_what_show_finds(home):
    session = home.row(0, turn("hello"))
    for given in (session, session[:10], home.file(0, turn("hello")).name):
        assert home.json("show", given)["own_session_id"] == session
        for address in ({"session": given}, {"family": given}):
            assert page(home, **address).status == 200
        assert f"?session={session}" in page(home, search=given).html.partition("That names")[2]
    home.row(1, turn("again"))
    ambiguous = page(home, session=session[:8])
    assert ambiguous.status == 404 and "2 sessions begin with" in ambiguous.html


def test_a_call_its_turn_and_the_total_have_the_same_price(home, traced):
    (home.path / "config.yaml").write_text("tracing: {prices: {m: {input: 1000, output: 2000}}}")
    traced.turn(traced.session("a", 0), 0, chat(cost=0.5))
    assert re.findall(r"\$[\d.]+", home.run("tree", "--calls").out) == ["$1.2000"] * 2
    html = page(home, session="a").html
    assert html.count('<td class="number">$1.2000') == html.count('<span class="number">$1.2000') == 1
    assert "$0.5000" not in html


@pytest.mark.parametrize(
    ("error", "status"),
    [(None, "ok"), ("interrupted", "interrupted"), ("process_ended", "interrupted"), ("429", "failed")],
)
def test_the_commands_and_the_page_agree_on_an_outcome(home, traced, error, status):
    traced.turn(traced.session("a", 0), 0, chat(), error=error)
    shown, has_failed = home.json("show", "a"), status == "failed"
    assert (shown["status"], len(shown["failed_turns"])) == (status, has_failed)
    assert home.ids("--status", status) == ["a"]
    assert ('class="bar failed"' in page(home, family="a").html) == has_failed
    assert ("1 failed" in page(home, since="all").html) == has_failed


def test_backfill_changes_nothing_that_a_session_inherits(home):
    lost_run = "cron_nightly_20260515_120000"
    home.row(1, turn("look"), source="subagent", config=CHILD_AGENT | {"_delegate_from": lost_run})
    home.row(2, [SUMMARY, *turn("go on")], parent="lost")
    keys = ("session_type", "origin", "root_session_id", "cron_job_id", "platform", "trigger")
    expected = [
        ["compression_split", "unknown", "lost", None, "cli", None],
        ["subagent", "subagent", lost_run, "nightly", None, None],
    ]
    assert [[each[key] for key in keys] for each in home.json("list")] == expected
    home.run("backfill", "--export", code=1)  # It makes them final, but has nowhere to send them.
    listed = home.json("list")
    assert all(each["span_id"] for each in listed)
    assert [[each[key] for key in keys] for each in listed] == expected


def test_an_untraced_split_inherits_what_a_traced_one_does(home, traced):
    worker = traced.session("worker", 0, hermes__kanban__task_id="t1", hermes__session__trigger="kanban")
    traced.session("traced", 1, "compression_split", worker)
    home.row(2, [SUMMARY, *turn("go on")], parent="worker")
    assert [(each["kanban_task_id"], each["trigger"]) for each in home.json("list")] == [("t1", "kanban")] * 3


def test_a_prompt_that_a_person_repeats_is_their_own(home):
    before = turn("first") + turn("yes") + turn("more") + turn("yes") + turn("last")
    session = home.row(
        0, [*({"old": 1} | each for each in before), SUMMARY, *turn("last"), *turn("new"), *turn("yes")]
    )
    assert turns_of(home, session) == 7
    assert page(home, session=session, tab="transcript").html.count("<b>Prompt</b>") == 7


def test_a_diff_comes_from_the_sessions_own_call_and_not_from_a_copy(home):
    kept = turn("kept", patch("copied"))
    root = home.row(0, with_one_id(kept), ended=(5, "compression"))
    split = home.row(5, with_one_id([SUMMARY, *kept, *turn("next", patch("its own"))]), parent=root)
    diffs = {each["own_session_id"]: each["diff"] for each in home.json("changes", "--diff")}
    assert "+its own" in diffs[split] and "+copied" in diffs[root]


def test_turns_that_only_the_file_still_has_are_counted_and_shown(home):
    session = home.row(0, turn("third"))
    home.file(0, turn("first") + turn("second") + turn("third"))
    assert (
        turns_of(home, session)
        == page(home, session=session, tab="transcript").html.count("<b>Prompt</b>")
        == 3
    )


def test_a_transcript_marks_what_was_compacted_copied_and_undone(home):
    old = [{"old": 1} | each for each in turn("kept")]
    session = home.row(0, [*old, SUMMARY, *turn("kept"), *turn("oops"), *turn("right")])
    with home.database() as database:
        database.execute("ALTER TABLE messages ADD COLUMN active DEFAULT 1")
        database.execute("UPDATE messages SET active = 0 WHERE compacted OR content LIKE '%oops'")
    with refresh(home.path) as opened:
        prompts = [each for each in Transcript(opened, session).entries if each.role == "user"]
    assert [(each.text, each.is_compacted, each.is_copy, each.is_undone) for each in prompts] == [
        ("kept", True, False, False),
        ("kept", False, True, False),
        ("oops", False, False, True),
        ("right", False, False, False),
    ]


def test_a_question_cannot_write_to_the_store(home):
    home.row(0, turn("hello"))
    with refresh(home.path) as opened, pytest.raises(sqlite3.OperationalError, match="readonly"):
        opened.store.execute("DELETE FROM sessions")
