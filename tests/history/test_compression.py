"""Splits that plain Hermes made, judged after part of their record has gone."""

import sqlite3
from contextlib import closing

import pytest

from tests.history.homes import Home
from tests.lineage.scene import BULK, fill_the_context, open_scene
from tests.support.hermes import HERMES_CAN_WRITE_FILES, HERMES_VERSION
from tests.support.product import Reply

pytestmark = pytest.mark.every_release


def _chain(scene):
    return [row[0] for row in scene.rows("SELECT id FROM sessions ORDER BY started_at")]


@pytest.mark.skipif(not HERMES_CAN_WRITE_FILES, reason="Hermes writes no files")
def test_files_alone_never_skip_the_middle_of_a_chain(tmp_path, capsys):
    config = {"plugins": {"enabled": []}, "sessions": {"write_json_snapshots": True}}
    with open_scene(tmp_path, **config) as scene:
        scene.plan["long turn"] = [*fill_the_context(), *fill_the_context(9)]
        scene.hermes.python("new_agent().run_conversation('<<long turn>>')")
    first, middle, last = _chain(scene)
    home = Home(scene.hermes.home, capsys)
    for path in home.path.glob("state.db*"):
        path.unlink()
    if HERMES_VERSION < (0, 15):  # which saves in mid-turn, so every session has a file
        assert home.verdicts()[last] in (["compression_split", middle], ["unknown", None])
    else:
        (home.sessions / f"session_{middle}.json").unlink(missing_ok=True)
        assert home.verdicts() == {first: ["user", None], last: ["unknown", None]}


def test_a_summary_that_was_merged_into_a_message_still_shows_a_split(tmp_path, capsys):
    with open_scene(tmp_path, plugins={"enabled": []}) as scene:
        scene.plan["talk"] = [Reply(BULK)] * 8
        scene.hermes.python("""
            agent, history = new_agent(), []
            for _ in range(8):
                history = agent.run_conversation("<<talk>>", conversation_history=history)["messages"]
            compressor = agent.context_compressor
            # Where it would follow an answer and precede a prompt, a summary can have no role of its own.
            compressor.protect_first_n, compressor.tail_token_budget = 2, 1
            history, _ = agent._compress_context(history, None)
            agent._flush_messages_to_session_db(history, None)  # as /compress does
            agent.run_conversation("<<on>>", conversation_history=history)
        """)
    parent, split = _chain(scene)
    with closing(sqlite3.connect(scene.hermes.home / "state.db")) as database, database:
        database.execute("UPDATE sessions SET parent_session_id = NULL")
        database.execute("DELETE FROM sessions WHERE id = ?", (parent,))
    home = Home(scene.hermes.home, capsys)
    for path in home.sessions.glob("*.json"):
        path.unlink()
    assert home.verdicts() == {split: ["unknown", None]}
