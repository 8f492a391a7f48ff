"""Reviews from before Hermes 0.13, which have their own id in the file's name and inside it, and no row."""

import json
import shutil

import pytest

from tests.history.homes import REVIEW_PROMPT, edit, id_at, turn
from tests.support.product import StateDb

TALK = turn("a secret plan", edit("by-parent")) + turn("go on")
REVIEWED = TALK + turn(REVIEW_PROMPT, edit("by-review"))
PARENT, REVIEW = id_at(0), id_at(5)


@pytest.mark.parametrize("record", ["file", "row", "file row"])
def test_the_parent_is_the_session_that_begins_with_what_the_review_replayed(home, record):
    for kind in record.split():
        getattr(home, kind)(0, TALK + turn("later"))
    home.file(1, TALK[:4] + turn("another way"))
    home.file(5, REVIEWED)
    home.file(8, TALK + turn("later") + turn(REVIEW_PROMPT))
    verdicts = home.verdicts()
    assert verdicts.keys() == {PARENT, id_at(1), REVIEW, id_at(8)}
    assert verdicts[REVIEW] == verdicts[id_at(8)] == ["review_agent", PARENT]
    assert home.ids("--skill", "by-review") == [REVIEW]
    assert REVIEW not in home.ids("--skill", "by-parent")
    assert not any(b"secret" in path.read_bytes() for path in (home.path / "tracing").glob("store.db*"))


@pytest.mark.parametrize("record", ["file", "row"])
def test_the_parent_follows_the_evidence_as_it_comes_and_goes(home, record):
    add = getattr(home, record)
    home.file(5, REVIEWED)
    assert home.verdicts() == {REVIEW: ["review_agent", None]}
    add(9, TALK)
    assert home.verdicts()[REVIEW] == ["review_agent", None], "a younger session cannot be the parent"
    add(0, TALK)
    assert home.verdicts()[REVIEW] == ["review_agent", PARENT]
    add(1, TALK + turn("a branch"))
    assert home.verdicts()[REVIEW] == ["review_agent", None]
    assert "several sessions" in home.run("show", REVIEW).out
    (home.sessions / f"session_{PARENT}.json").unlink(missing_ok=True)
    with home.database() as database:
        database.execute("DELETE FROM sessions WHERE id = ?", (PARENT,))
    assert home.verdicts()[REVIEW] == ["review_agent", id_at(1)]


def test_a_review_without_a_parent_is_stamped_and_keeps_only_its_own_edits(home):
    path = home.file(5, REVIEWED)
    home.run("backfill", "--write")
    assert json.loads(path.read_bytes())["session_type"] == "review_agent"
    shutil.rmtree(home.path / "tracing")
    assert home.verdicts() == {REVIEW: ["review_agent", None]}
    assert (home.ids("--skill", "by-review"), home.ids("--skill", "by-parent")) == ([REVIEW], [])


def test_a_pasted_prompt_in_a_session_with_a_row_is_no_review(home):
    home.file(0, TALK)
    home.row(5, REVIEWED)
    home.file(5, REVIEWED)
    assert home.verdicts() == {PARENT: ["user", None], REVIEW: ["user", None]}


@pytest.mark.parametrize(
    "sign",
    [
        {"system_prompt": "Hello.\n\nConversation started: Friday, May 15, 2026\nModel: old-model"},
        {"updated": 90},
    ],
    ids=["a newer Hermes", "in use for long"],
)
def test_a_conversation_that_lost_its_row_is_not_taken_for_its_review(home, sign):
    home.file(5, REVIEWED, **sign)
    assert home.verdicts() == {REVIEW: ["user", None], f"{REVIEW}_review": ["unknown", REVIEW]}


def test_a_file_whose_agent_is_older_than_its_id_is_no_review(home):
    home.file(5, REVIEWED, started=0)
    assert home.verdicts() == {REVIEW: ["unknown", None], f"{REVIEW}_review": ["unknown", REVIEW]}


def test_a_slow_review_from_an_old_hermes_is_known_by_its_parent(home):
    home.file(0, TALK)
    home.file(5, REVIEWED, updated=90, system_prompt="\nConversation started: Friday, May 15, 2026 12:05 PM")
    assert home.verdicts() == {PARENT: ["user", None], REVIEW: ["review_agent", PARENT]}


def test_each_row_is_read_once_however_many_reviews_there_are(home, monkeypatch):
    read, digests = [], StateDb.turn_digests
    monkeypatch.setattr(StateDb, "turn_digests", lambda db, key: read.append(key) or digests(db, key))
    talks = [turn("hi") + turn(f"topic {n}") for n in range(10)]
    parents = [home.row(n, talk) for n, talk in enumerate(talks)]
    home.row(99, turn("too young to be a parent"))
    home.run("list")
    assert read == []
    for n, talk in enumerate(talks):
        home.file(20 + n, talk + turn(REVIEW_PROMPT))
    home.run("list")
    verdicts = home.verdicts()
    assert [verdicts[id_at(20 + n)][1] for n in range(10)] == parents == sorted(read)
