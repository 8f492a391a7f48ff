"""A trajectory file reuses parts of its last version, and must still hold exactly the current history."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.product import Builder, write_atomically

LEFT_OUT = {"role": "scaffolding"}
MESSAGES = st.sampled_from([LEFT_OUT, {"content": 1}, {"content": True}, {"content": "é,\n    "}])
EDITS = st.tuples(st.integers(0, 200), st.sampled_from([0, 1, 64, 200]), st.lists(MESSAGES, max_size=3))


def encode(value):
    return b"" if value == LEFT_OUT else json.dumps(value, ensure_ascii=False).encode()


@settings(max_examples=60)
@given(st.lists(EDITS, min_size=2, max_size=6))
def test_any_series_of_edits_gives_the_same_file_as_a_first_write(tmp_path_factory, edits):
    def build(earlier):
        file = Builder(earlier)
        file.add_messages(messages, encode)
        file.add_field("message_count", file.message_count, encode)
        return file

    path, layout = tmp_path_factory.mktemp("layout") / "file.json", None
    messages = [{"content": number} for number in range(190)]
    for at, removed, added in edits:
        messages[at : at + removed] = added
        file = build(layout)
        layout = file.layout(path, write_atomically(path, file.chunks()))
        kept = [each for each in messages if each != LEFT_OUT]
        assert json.loads(path.read_bytes()) == {"message_count": len(kept), "messages": kept}
        assert path.read_bytes() == b"".join(build(None).chunks())


def test_the_file_follows_changes_in_place_and_recovers_from_outside_edits(hermes):
    reported = hermes.python("""
        import pathlib

        path = pathlib.Path(os.environ["HERMES_HOME"], "sessions", "session_long.json")
        agent = new_agent(session_id="long")
        history = [{"role": ("user", "assistant")[n % 2], "content": f"Old {n}."} for n in range(200)]

        def turn(name):
            global history
            history = agent.run_conversation("Go on.", conversation_history=history)["messages"]
            written = json.loads(path.read_bytes())["messages"]
            assert len(written) == len(history)
            report(**{name: [each["content"] for each in written[2:4]]})

        turn("first")
        history[2]["content"] = "DB_PASSWORD=hunter2hunter2"
        turn("changed")
        path.write_bytes(path.read_bytes().replace(b"Old 3.", b"Edited by hand."))
        turn("edited")
        path.unlink()
        turn("deleted")
    """)
    assert reported.pop("first") == ["Old 2.", "Old 3."]
    assert reported == {name: ["DB_PASSWORD=***", "Old 3."] for name in ("changed", "edited", "deleted")}
