"""A conversation moves to a new trace once its trace is a day old."""

import pytest

from tests.lineage.scene import delegate, fill_the_context, lineage, open_scene

SEGMENT = "hermes.session.segment"

PROGRAM = """
from tests.support.product import clock

def at(hours):
    clock.now_ns = lambda: time.time_ns() + int(hours * 60 * clock.MINUTE)

def say(agent, cue):
    agent.run_conversation(f"<<{cue}>>")
    wait_for_background_agents()

agent = new_agent(session_id="long")
say(agent, "at the start")
at(23.9)
say(agent, "within the day")
at(24.1)
say(agent, "next day")
at(47)
say(new_agent(session_id="long"), "rebuilt")
at(100)
say(agent, "compressed days later")
at(125)
say(agent, "the split's next day")
"""


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with open_scene(tmp_path_factory.mktemp("days")) as scene:
        scene.plan = {"next day": [delegate("child")], "compressed days later": fill_the_context()}
        scene.hermes.python(PROGRAM)
        scene.hermes.deliver()
        yield scene


def test_nothing_is_missing_and_files_name_the_first_span(scene):
    scene.assert_complete()


def test_a_day_is_one_trace(scene):
    assert scene.session("within the day") == scene.session("at the start")


def test_the_next_days_turn_starts_a_trace_that_links_back(scene):
    first, second = scene.session("at the start"), scene.session("next day")
    assert second.trace_id != first.trace_id
    assert second.parent_span_id is None
    assert second.attributes == first.attributes | {SEGMENT: 2}
    assert scene.link(second) == first


def test_children_and_rebuilt_agents_join_the_newest_trace(scene):
    assert scene.parent(scene.session("child")) == scene.session("rebuilt") == scene.session("next day")


def test_idle_days_make_no_traces(scene):
    third, split = scene.sessions("compressed days later")
    assert third[SEGMENT] == 3
    assert scene.link(third) == scene.session("next day")
    assert scene.parent(split) == third


def test_a_split_moves_on_too_and_keeps_its_parent(scene):
    later = scene.session("the split's next day")
    assert lineage(later) == ("compression_split", "long", None)
    assert (later[SEGMENT], later.parent_span_id) == (2, None)
    assert len({span.trace_id for span in scene.spans}) == 4
