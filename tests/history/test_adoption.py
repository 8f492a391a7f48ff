"""A session from before the plugin, as a live agent takes it up."""

import pytest

from hermes_tracing.history.adoption import adopt
from hermes_tracing.model import names
from hermes_tracing.recording.recorder import Recorder
from hermes_tracing.settings import Settings
from hermes_tracing.util.folder import Folder
from tests.history.homes import COMMAND, SUMMARY, at, id_at, turn

TALK = turn("hello")
NO_CALLS = {"api_call_count": 0, "input_tokens": 0, "output_tokens": 0}


@pytest.fixture
def recorder(home):
    return Recorder(Folder(home.path), Settings(spans_disabled=True), {})


def test_a_resumed_continuation_brings_its_ancestors(home, recorder):
    job = home.row(0, TALK, id="cron_nightly_20260515_120000", source="cron", ended=(5, "compression"))
    split = adopt(recorder, home.path, home.row(5, [SUMMARY], parent=job, source="cron"))
    root = recorder.find(job)
    assert (split.type, split.origin, split.parent_span_id) == ("compression_split", "cron", root.span_id)
    assert split.details[names.CRON_JOB] == "nightly"
    assert split.details[names.RECONSTRUCTED] is root.details[names.RECONSTRUCTED] is True
    assert root.start_ns / 1e9 == pytest.approx(at(0).timestamp(), abs=1e-3)
    assert home.json("show", split.session_id)["span_id"] == split.span_id


def test_a_branch_hangs_under_the_segment_in_which_it_began(home, recorder):
    root = adopt(recorder, home.path, home.row(0, TALK))
    segment = recorder.segment_for_turn(root)
    early = adopt(recorder, home.path, home.row(1, TALK, parent=root.session_id, config=COMMAND))
    now = {"started_at": segment.start_ns / 1e9 + 1, **NO_CALLS}
    fresh = adopt(recorder, home.path, home.row(2, TALK, parent=root.session_id, config=None, **now))
    assert (early.parent_span_id, fresh.parent_span_id) == (root.span_id, segment.span_id)
    assert fresh.details[names.TRIGGER] == "branch"
    assert names.RECONSTRUCTED not in fresh.details


def test_an_unknown_session_runs_as_a_conversation_but_an_unknown_ancestor_is_not_guessed(home, recorder):
    root = home.row(0, TALK)
    unknown = home.row(1, parent=root, config=None)
    session = adopt(recorder, home.path, home.row(2, parent=unknown, config=None))
    assert (session.type, session.parent_id, session.root_id) == ("user", unknown, root)
    assert session.parent_span_id is recorder.find(unknown) is None


def test_a_cycle_ends_the_walk(home, recorder):
    home.row(0, TALK, parent=id_at(1))
    session = adopt(recorder, home.path, home.row(1, TALK, parent=id_at(0)))
    assert (session.type, session.parent_id) == ("user", None)


def test_there_is_nothing_to_adopt_without_a_past_or_a_usable_database(home, recorder):
    assert adopt(recorder, home.path, "no-database") is None
    assert adopt(recorder, home.path, home.row(0, **NO_CALLS)) is None
    assert adopt(recorder, home.path, "no-row \ud800") is None
    old = home.row(1, TALK)
    with home.database() as database:
        database.executescript("PRAGMA journal_mode = DELETE; BEGIN EXCLUSIVE")
        assert adopt(recorder, home.path, old) is None
    (home.path / "state.db").write_bytes(b"not a database" * 100)
    assert adopt(recorder, home.path, old) is None
