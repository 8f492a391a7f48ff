"""What has been read of Hermes's records stays when Hermes deletes them."""

import pytest

from tests.history.homes import CHILD_AGENT, COMMAND, delegation, edit, turn
from tests.support.product import scan

TALK = turn("hello", delegation("look"), edit("by-parent"))


def delete(home, *session_ids):
    """As Hermes does it."""
    with home.database() as database:
        for each in session_ids:
            database.execute(
                "UPDATE sessions SET parent_session_id = NULL WHERE parent_session_id = ?", (each,)
            )
            database.execute("DELETE FROM messages WHERE session_id = ?", (each,))
            database.execute("DELETE FROM sessions WHERE id = ?", (each,))


def record(home):
    by = ("person", "model", "type")
    spend = [[(g[key], g["input_tokens"]) for g in home.json("usage", "--by", key)["groups"]] for key in by]
    return spend, [(each["own_session_id"], each["skill"]) for each in home.json("changes")], home.verdicts()


@pytest.fixture
def family(home):
    root = home.row(0, TALK, user_id="ann")
    child = home.row(1, turn("look", edit("by-child")), parent=root, config=CHILD_AGENT)
    branch = home.row(2, TALK + turn("aside"), parent=root, config=COMMAND | {"_branched_from": root})
    return root, child, branch


@pytest.mark.parametrize("has_file", [False, True])
@pytest.mark.parametrize("is_final", [False, True])
@pytest.mark.parametrize("deleted", [1, 3], ids=["the parent", "all"])
def test_spend_people_edits_and_parents_stay(home, family, monkeypatch, has_file, is_final, deleted):
    if has_file:
        home.file(0, turn("what compaction left"))
    if is_final:
        home.run("backfill", "--write")
    before = record(home)
    assert before[0][0] == [("ann", 300)] and len(before[1]) == 2
    delete(home, *family[:deleted])
    assert record(home) == before
    monkeypatch.setattr(scan, "RULES_VERSION", scan.RULES_VERSION + 1)
    assert record(home) == before


def test_edits_stay_if_the_session_changed_between_the_count_and_the_deletion(home, family):
    before = record(home)
    home.row(0, [], user_id="ann", ended=(5, "cli_close"), message_count=len(TALK))
    home.run("list")
    delete(home, *family)
    assert record(home) == before


def test_a_new_row_with_a_deleted_rows_id_does_not_lower_the_totals(home):
    home.row(0, TALK, id="api-1", api_call_count=5, input_tokens=5000)
    home.run("list")
    delete(home, "api-1")
    home.row(9, turn("again"), id="api-1")
    assert home.json("usage")["total"]["input_tokens"] == 5000


def test_an_empty_session_that_hermes_clears_away_is_not_kept(home):
    empty = home.row(0, api_call_count=0, input_tokens=0, output_tokens=0)
    assert home.ids() == [empty]
    delete(home, empty)
    assert home.ids() == []
