"""The store follows a home as it changes, and ends up as if it had read the home for the first time."""

import random
import shutil

import pytest

from tests.history.homes import (
    AGENT,
    CHILD_AGENT,
    COMMAND,
    REVIEW_PROMPT,
    SUMMARY,
    Home,
    delegation,
    edit,
    id_at,
    turn,
)
from tests.support.product import scan

TALK = turn("hello", delegation("look"), edit("by-parent")) + turn("more")
TRANSCRIPTS = [
    TALK,
    turn("look"),
    [*TALK[:3], SUMMARY, *TALK[-2:]],
    TALK + turn("aside", edit("by-branch")),
    TALK + turn(REVIEW_PROMPT, edit("by-review")),
    turn("alone"),
]
MINUTES = range(6)


# Few enough that reviews with their own id often gain a parent, gain a second one or lose one.
REPLAYS = [TALK, TALK + turn("aside"), *[TALK + turn(REVIEW_PROMPT, edit("by-review"))] * 2, turn("alone")]


def change(home, chance, transcripts):
    """No row is deleted, since the store would rightly keep what a new one cannot know."""
    minute, other, messages = chance.choice(MINUTES), chance.choice(MINUTES), chance.choice(transcripts)
    kind = chance.choice(["row", "row", "file", "file", "misnamed file", "delete file"])
    if kind == "row":
        with home.database() as database:
            database.execute("DELETE FROM messages WHERE session_id = ?", (id_at(minute),))
        home.row(
            minute,
            messages,
            parent=chance.choice([None, id_at(other)]),
            config=chance.choice([AGENT, CHILD_AGENT, COMMAND]),
            ended=chance.choice([None, (minute + 1, "compression")]),
            input_tokens=chance.randrange(10**6),
        )
    elif kind == "delete file":
        (home.sessions / f"session_{id_at(minute)}.json").unlink(missing_ok=True)
    else:
        holds = id_at(other) if kind == "misnamed file" else None
        started, tools = chance.choice([0, minute, minute]), chance.choice([["memory"], []])
        home.file(
            minute,
            messages,
            holds=holds,
            started=started,
            updated=minute + chance.choice([0.5, 9, 60]),
            tools=tools,
        )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("transcripts", [TRANSCRIPTS, REPLAYS], ids=["all kinds", "old reviews"])
def test_after_any_changes_the_answers_are_those_of_a_new_store(home, tmp_path, capsys, transcripts, seed):
    chance, fresh = random.Random(seed), Home(tmp_path / "fresh", capsys)
    for _ in range(12):
        change(home, chance, transcripts)
        change(home, chance, transcripts)
        shutil.rmtree(fresh.path)
        shutil.copytree(home.path, fresh.path, ignore=shutil.ignore_patterns("tracing"))
        ours, theirs = ([each | {"file": None} for each in one.json("tree")] for one in (home, fresh))
        # A session that made an edit is kept after its only file is gone.
        known = {each["own_session_id"] for each in theirs}
        kept = [each for each in ours if each["own_session_id"] not in known]
        assert all(each["changes"] for each in kept)
        if kept:
            shutil.rmtree(home.path / "tracing")
        else:
            assert ours == theirs


@pytest.fixture
def large_home(home, monkeypatch):
    """Larger than what one command checks."""
    monkeypatch.setattr(scan, "SLICE", 3)
    monkeypatch.setattr(scan, "LAST_CHANGED", 1)
    for minute in range(12):
        home.row(minute, turn(f"chat {minute}"))
        home.file(minute, turn(f"chat {minute}"))
    assert len(home.ids()) == 12
    return home


def test_a_large_home_shows_new_turns_new_sessions_and_deletions_at_once(large_home):
    home, talk = large_home, turn("chat 7") + turn("again", edit("deploy"))
    home.row(7, talk[2:], input_tokens=777)
    home.file(7, talk)
    home.file(20, turn("copied in"))
    with home.database() as database:
        database.execute("DELETE FROM sessions WHERE id = ?", (id_at(8),))
    (home.sessions / f"session_{id_at(8)}.json").unlink()
    home.file(21, turn("copied in too"))
    listed = {each["own_session_id"]: each for each in home.json("list")}
    assert listed.keys() == {id_at(minute) for minute in (*range(12), 20, 21)}
    assert listed[id_at(8)]["file"] is None
    assert listed[id_at(7)]["usage"]["input_tokens"] == 777
    assert home.ids("--skill", "deploy") == [id_at(7)]


def test_a_new_file_is_seen_at_once_although_another_was_removed(large_home):
    (large_home.sessions / f"session_{id_at(8)}.json").unlink()
    large_home.file(20, turn("copied in"))
    assert id_at(20) in large_home.ids()


def test_a_home_is_read_again_only_when_the_rules_change(large_home, monkeypatch):
    read, read_file = [], scan.read_file
    monkeypatch.setattr(scan, "read_file", lambda path, **how: read.append(path) or read_file(path, **how))
    large_home.run("list")
    assert read == []
    monkeypatch.setattr(scan, "RULES_VERSION", scan.RULES_VERSION + 1)
    large_home.run("list")
    assert len(read) == 12


@pytest.mark.parametrize("commands", [["backfill"], ["list"] * 4])
def test_a_file_edited_in_place_is_noticed_by_backfill_or_within_a_few_commands(large_home, commands):
    large_home.file(9, turn("chat 9", edit("deploy")))
    for command in commands:
        large_home.run(command)
    assert large_home.ids("--skill", "deploy") == [id_at(9)]


def test_an_unreadable_database_changes_no_stored_verdict(home):
    root = home.row(0, TALK)
    home.row(1, turn("look"), parent=root, config=CHILD_AGENT)
    verdicts, database = home.verdicts(), home.path / "state.db"
    content = database.read_bytes()
    stored = (home.path / "tracing" / "store.db").read_bytes()
    database.write_bytes(b"junk" * 5000)
    assert home.verdicts() == verdicts
    assert (home.path / "tracing" / "store.db").read_bytes() == stored
    database.write_bytes(content)
    assert home.verdicts() == verdicts
