"""Old homes in which one sign points the wrong way, and the repair of what was stamped because of it."""

import json
import subprocess
import sys
from datetime import datetime

import pytest

from tests.history.homes import REVIEW_PROMPT, at, delegation, edit, id_at, snapshot, turn
from tests.released.conftest import second_release  # noqa: F401

TALK = turn("ferns", edit("by-parent")) + turn("moss") + turn("ivy", ("todo", {}, {})) + turn("cacti")
SHORTENED = [*TALK[:5], *TALK[-5:], *turn("palms")]
PARENT, CHILD = id_at(0), id_at(5)
REVIEW_TOOLS = ["memory", "skill_manage", "skill_view", "skills_list"]
OLD_SKILL_PROMPT = "Review the conversation above, and consider saving the method as a skill."
BLANK = {"role": "assistant", "content": "(empty)"}
NUDGE = {"role": "user", "content": "That was blank. Go on."}


def started(home, session_id):
    return datetime.fromisoformat(home.json("show", session_id)["started_at"]).timestamp()


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        (", and consider saving the method as a skill.", "skills"),
        (", and consider saving facts to memory. Leave each skill alone.", "memory"),
        (", and consider two things:\nmemory, then a skill.", "both"),
        (", and decide whether a skill is due.", "skills"),
        (".", None),
    ],
)
def test_a_reviews_kind_is_the_subject_of_its_first_sentence(home, words, kind):
    home.file(0, TALK)
    home.file(5, TALK + turn(f"Review the conversation above{words}"))
    assert home.json("show", CHILD)["review_kind"] == kind


@pytest.mark.parametrize(
    ("ending", "tools"),
    [([BLANK, NUDGE] * 3 + [BLANK], ["memory"]), (turn("Go on."), REVIEW_TOOLS)],
    ids=["after blank replies", "with a review's tools"],
)
def test_a_review_that_hermes_prompted_again_is_still_a_review(home, ending, tools):
    home.file(0, TALK)
    review = turn(REVIEW_PROMPT, edit("by-review"))
    home.file(5, TALK + (review if tools is REVIEW_TOOLS else review[:-1]) + ending, tools=tools)
    assert home.verdicts() == {PARENT: ["user", None], CHILD: ["review_agent", PARENT]}
    assert (home.ids("--skill", "by-review"), home.ids("--skill", "by-parent")) == ([CHILD], [PARENT])


@pytest.mark.parametrize("messages", [turn("look"), [turn("look")[0], BLANK, NUDGE, turn("look")[1]]])
def test_a_subagent_may_have_send_message_and_a_nudge(home, messages):
    home.file(0, turn("go", delegation("look")), updated=9)
    home.file(5, messages, tools=["terminal", "send_message"])
    assert home.verdicts()[CHILD] == ["subagent", PARENT]


@pytest.mark.parametrize("has_row", [False, True], ids=["no row", "a row whose parent was pruned"])
def test_a_split_without_a_summary_is_known_by_its_agents_start_time(home, has_row):
    home.file(0, TALK, updated=4)
    home.file(5, SHORTENED, started=0)
    if has_row:
        home.row(5, SHORTENED)
    assert home.verdicts()[CHILD] == ["compression_split", PARENT]
    assert not home.json("show", CHILD)["tools"]


def test_a_whole_copy_is_no_split_even_with_the_same_start_time(home):
    home.file(0, TALK, updated=4)
    home.file(5, TALK + turn("aside"), started=0)
    assert home.verdicts()[CHILD] == ["unknown", None]


@pytest.mark.parametrize(
    ("messages", "keys", "has_row", "candidate"),
    [
        (turn("look"), {}, False, "subagent"),
        (turn("look"), {}, True, "subagent"),
        (turn("look") + turn("more"), {"tools": []}, False, "subagent"),
        (TALK, {"started": 2}, False, "compression_split"),
        (TALK, {"tools": REVIEW_TOOLS}, False, "review_agent"),
    ],
    ids=["a delegated goal", "and a row", "and a second turn", "an older agent", "a review's tools"],
)
def test_a_file_with_a_sign_of_another_type_is_not_stamped_as_a_persons(
    home, messages, keys, has_row, candidate
):
    home.file(0, turn("go", delegation("look")), updated=9)
    path = home.file(5, messages, **keys)
    if has_row:
        home.row(5, messages)
    before = path.read_bytes()
    (unknown,) = home.json("backfill", "--write")["unknown"]
    assert (unknown["own_session_id"], unknown["candidates"]) == (CHILD, [candidate, "user"])
    assert path.read_bytes() == before


def test_a_subagents_iteration_limit_raises_no_doubt_until_a_parent_may_have_been_lost(hermes):
    hermes.configure(plugins={"enabled": []}, sessions={"write_json_snapshots": False})
    hermes.python("""
        for name in ("one", "two"):
            new_agent(session_id=name, max_iterations=50).run_conversation(f"Task {name}.")
    """)
    assert [each["session_type"] for each in hermes.tracing_json("list")] == ["user", "user"]
    hermes.python("""
        from hermes_state import SessionDB
        SessionDB().delete_session("one")
        new_agent(session_id="three", max_iterations=50).run_conversation("Task three.")
    """)
    assert hermes.tracing_json("show", "three")["session_type"] == "unknown"


@pytest.mark.parametrize("hours", [-9, 0, 5.75])
def test_times_from_another_zone_are_shifted_as_the_rows_show(home, hours):
    shift = hours * 3600
    home.row(0, TALK, started_at=at(0).timestamp() + shift + 3)
    home.row(1, turn("typed after a long wait"), started_at=at(31).timestamp() + shift)
    home.file(5, TALK + turn(REVIEW_PROMPT), holds=PARENT, started=0)
    assert started(home, CHILD) == pytest.approx(at(5).timestamp() + shift, abs=1)


def test_a_row_that_was_made_late_is_not_taken_for_another_zone(home):
    home.row(0, TALK, started_at=at(3).timestamp())
    home.row(-60, turn("typed after a long wait"), started_at=at(0).timestamp())
    home.file(5, TALK + turn(REVIEW_PROMPT), holds=PARENT, started=0)
    assert started(home, CHILD) == pytest.approx(at(5).timestamp(), abs=1)


def test_what_the_second_release_stamped_wrongly_is_corrected(home, second_release, tmp_path):  # noqa: F811
    home.row(0, TALK, started_at=at(0).timestamp() + 7200)
    home.file(0, TALK + turn("go", delegation("look")), updated=9)
    subagent = home.file(5, turn("look"), tools=["terminal", "send_message"])
    home.file(6, TALK + turn(OLD_SKILL_PROMPT), holds=PARENT, started=0)
    home.file(7, TALK + turn(REVIEW_PROMPT), holds=PARENT, started=0)
    command = [sys.executable, "-m", "hermes_tracing", "backfill", "--write", "--home", home.path]
    subprocess.run(command, env=second_release | {"HOME": str(tmp_path)}, cwd=tmp_path, check=True)
    assert (home.verdicts()[CHILD], home.json("show", id_at(6))["review_kind"]) == (["user", None], "memory")

    before = snapshot(home.path)
    report = " ".join(home.run("backfill", "--correct").out.split())
    assert "was recorded as memory" in report and "wrong time zone" in report
    assert snapshot(home.path) == before
    home.run("backfill", "--correct", "--write")
    keys = json.loads(subagent.read_bytes())
    assert [keys["session_type"], keys["parent_session_id"]] == home.verdicts()[CHILD] == ["subagent", PARENT]
    assert home.json("show", id_at(6))["review_kind"] == "skills"
    assert started(home, id_at(7)) == pytest.approx(at(7).timestamp() + 7200, abs=1)
    assert home.json("backfill", "--correct")["corrections"] == []


def test_a_stamp_that_is_ruled_out_is_reported_even_if_the_right_one_is_unknown(home):
    path = home.file(5, turn("look") + turn("more"), tools=[])
    home.run("backfill", "--write")
    path.write_text(path.read_text().replace('"cli"', '"subagent"'))
    before = path.read_bytes()
    assert "cannot be changed (1)" in home.run("backfill", "--correct", "--write").out
    assert path.read_bytes() == before
