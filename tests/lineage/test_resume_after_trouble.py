"""Resuming a session while state.db is locked, or after the tracing folder has been deleted."""

import shutil

import pytest

from tests.lineage.scene import fill_the_context, lineage
from tests.support.otlp import assert_files_match, assert_well_formed

pytestmark = pytest.mark.slow

CHAT = ("chat", "-Q", "-t", "todo")
# The agent has no database of its own, so that only our read meets the lock.
LOCKED_TURN = """
import sqlite3
lock = sqlite3.connect(os.environ["HERMES_HOME"] + "/state.db", isolation_level=None)
agent = new_agent(session_id={split!r}, session_db=None)
gc.collect()  # closes the unused connection that new_agent opened
lock.executescript("PRAGMA journal_mode = DELETE; BEGIN EXCLUSIVE")
agent.run_conversation("<<locked>>")
"""
UNLOCK = """
lock.close()
for thread in threading.enumerate():
    if thread.name == "hermes-tracing-lineage":
        thread.join()
agent.run_conversation("<<later>>")
"""


def make_a_split(scene):
    scene.plan["first"] = fill_the_context()
    scene.hermes.cli(*CHAT, "-q", "<<first>>")
    ((split, root),) = scene.rows("SELECT id, parent_session_id FROM sessions WHERE parent_session_id > ''")
    return split, root


@pytest.mark.parametrize("settled_by", ["the same process", "the next resume", "backfill"])
def test_a_turn_that_met_a_lock_ends_up_under_the_right_lineage(scene, settled_by):
    hermes, config = scene.hermes, scene.hermes.home / "config.yaml"
    with_plugin = config.read_text()
    hermes.configure(plugins={"enabled": []})
    split, root = make_a_split(scene)
    config.write_text(with_plugin)

    hermes.python(LOCKED_TURN.format(split=split) + (UNLOCK if settled_by == "the same process" else ""))
    assert hermes.tracing_json("show", split)["session_type"] == "compression_split"
    if settled_by == "the next resume":
        hermes.cli(*CHAT, "--resume", split, "-q", "<<later>>")
    elif settled_by == "backfill":
        hermes.tracing("backfill", "--write", "--export")
    hermes.deliver()

    session = scene.session("locked")
    assert lineage(session) == ("compression_split", root, None)
    assert scene.calls("locked")[0].get("session.type") is None
    assert scene.calls("locked")[0].trace_id == session.trace_id
    name = f"session_{split}.json"
    assert_files_match({name: hermes.files()[name]}, [session])
    if settled_by != "backfill":
        assert scene.session("later") == session
        assert scene.parent(session)["session.id"] == root


@pytest.mark.every_release
def test_a_session_keeps_its_ids_after_the_tracing_folder_is_deleted(scene):
    hermes = scene.hermes
    split, _ = make_a_split(scene)
    hermes.deliver()
    shutil.rmtree(hermes.home / "tracing")
    hermes.cli(*CHAT, "--resume", split, "-q", "<<resumed>>")
    hermes.deliver()
    hermes.tracing("export", "--all")

    assert scene.session("resumed") == scene.sessions("first")[-1]
    assert len([span for span in scene.receiver.accepted if span.name.startswith("session")]) == 2
    assert_well_formed(scene.spans)
    assert_files_match(hermes.files(), scene.spans)
    assert hermes.tracing_json("show", split)["span_id"] == scene.session("resumed").span_id
