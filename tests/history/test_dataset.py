"""``dataset`` on homes that have lost something, and with its filters."""

import json

import pytest

from tests.history.homes import COMMAND, SUMMARY, at, id_at, turn

TALK = turn("ferns") + turn("moss", ("todo", {}, {})) + turn("ivy") + turn("go on")
TYPED = ["ferns", "moss", "ivy", "go on"]


def dataset(home, *filters):
    path = home.path.parent / "out.jsonl"
    report = home.json("dataset", "--output", path, *filters)
    lines = [json.loads(line) for line in path.read_bytes().splitlines()]
    assert report["conversations"] == len(lines)
    assert sum(report["incomplete"].values()) == sum(bool(each["incomplete"]) for each in lines)
    return lines


def typed(lines):
    return [([m["content"] for m in e["messages"] if m["role"] == "user"], e["incomplete"]) for e in lines]


def merged_into(message):
    return message | {
        "content": f"{SUMMARY['content']}\n--- END OF CONTEXT SUMMARY ---\n\n{message['content']}"
    }


@pytest.mark.parametrize(
    "kept",
    [[SUMMARY, *TALK[-4:]], [merged_into(TALK[-4]), *TALK[-3:]], TALK[-4:]],
    ids=["a summary", "a summary within a prompt", "no summary"],
)
def test_a_prompt_that_is_typed_again_right_after_a_split_is_no_copy(home, kept):
    home.file(0, TALK, updated=4)
    home.file(5, [*TALK[:2], *kept, *turn("go on"), *turn("ferns")], started=0)
    assert typed(dataset(home)) == [([*TYPED, "go on", "ferns"], "")]


def test_the_same_holds_after_a_compaction_in_place(home):
    compacted = [{"old": 1} | each for each in TALK]
    home.row(0, [*compacted, *TALK[:2], SUMMARY, *TALK[-2:], *turn("go on"), *turn("go on")])
    assert typed(dataset(home)) == [([*TYPED, "go on", "go on"], "")]


def test_a_prompt_whose_copy_was_altered_is_known_by_its_time(home):
    prompt, answer = turn("What is in this picture?")
    prompt["timestamp"] = at(1).timestamp()
    home.file(0, [*TALK, prompt, answer], updated=4)
    altered = prompt | {"content": f"{prompt['content']} (image removed)"}
    home.file(5, [*TALK[:2], SUMMARY, *TALK[-2:], altered, answer, *turn("thanks")], started=0)
    (line,) = dataset(home)
    assert typed([line]) == [([*TYPED, prompt["content"], "thanks"], "")]
    assert line["messages"].count(answer) == 1


def test_what_cannot_be_made_whole_is_marked_and_counted(home):
    home.file(0, [*TALK[:2], SUMMARY, *TALK[-2:]])
    parent = home.row(10, turn("one"), ended=(11, "branched"))
    home.row(11, turn("one") + turn("aside"), parent=parent, config=COMMAND)
    home.row(20, turn("killed", ("todo", {}, {}))[:2])
    assert typed(dataset(home)) == [
        (["ferns", "go on"], "lost_messages"),
        (["one"], ""),
        (["aside"], "branch"),
        (["killed"], "no_tool_result"),
    ]
    assert 'Marked 3 as "incomplete"' in home.run("dataset", "--output", home.path / "out").out


def test_a_filter_selects_whole_conversations(home):
    root = home.row(0, TALK, ended=(5, "compression"))
    home.row(5, [SUMMARY, *TALK[-2:], *turn("later", ("terminal", {}, {}))], parent=root)
    marked = {"config": {"_delegate_from": root}, "source": "subagent"}
    child = home.row(1, turn("look"), parent=root, **marked)
    home.row(2, [SUMMARY, *turn("look")], parent=child, **marked)
    whole = [([*TYPED, "later"], "")]
    assert typed(dataset(home, "--type", "user")) == typed(dataset(home, "--tool", "terminal")) == whole
    assert typed(dataset(home, "--tool", "terminal", "--search", "moss")) == whole
    (line,) = dataset(home, "--type", "subagent")
    assert (line["session_ids"], line["messages"][0]["cause"]) == ([child, id_at(2)], "parent")


def test_a_forgotten_conversation_is_left_out(home):
    forgotten = home.row(0, TALK)
    home.row(5, turn("kept"))
    home.run("forget", forgotten, "--write")
    assert typed(dataset(home)) == [(["kept"], "")]


def test_images_and_broken_text_survive(home):
    parts = [
        {"type": "text", "text": "Grüße"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
    ]
    path = home.file(0, [{"role": "user", "content": parts}, {"role": "assistant", "content": "HALF"}])
    path.write_bytes(path.read_bytes().replace(b"HALF", rb"a\ud83d"))
    assert [each["content"] for each in dataset(home)[0]["messages"][1:]] == [parts, "a?"]


def test_an_earlier_dataset_is_kept_if_there_is_nothing_to_write(home):
    home.row(0, TALK)
    path = home.path / "out.jsonl"
    path.write_text("earlier")
    assert "Nothing was written" in home.run("dataset", "--output", path, "--type", "cron", code=1).err
    assert "regular file" in home.run("dataset", "--output", home.path, code=2).err
    assert path.read_text() == "earlier"
