"""Agents that other agents start, all in one Hermes process."""

import threading

import pytest

from tests.lineage.scene import call, delegate, fill_the_context, lineage, open_scene
from tests.support.hermes import HERMES_VERSION, TODO
from tests.support.product import Reply

pytestmark = pytest.mark.every_release

PROGRAM = """
from cron.jobs import create_job
from cron.scheduler import run_job

def converse(prompt, **settings):
    agent = new_agent()
    vars(agent).update(settings)
    agent.run_conversation(prompt)
    wait_for_background_agents()

converse("<<long turn>>")
converse("<<boss of a long task>>")
converse("<<top>>")
converse("<<compacted>>", compression_in_place=True)
job = create_job("<<long job>>", "every 24h", enabled_toolsets=["todo", "delegation"])
assert run_job(job)[0]
wait_for_background_agents()
converse("<<after the job>>")
report(job=job["id"], can_compact_in_place=hasattr(new_agent(), "compression_in_place"))
"""


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with open_scene(tmp_path_factory.mktemp("children"), delegation={"max_spawn_depth": 2}) as scene:
        scene.plan = {
            "long turn": [*fill_the_context(), call(TODO), *fill_the_context(), delegate("late child")],
            "boss of a long task": [delegate("long task")],
            "long task": fill_the_context(),
            "top": [delegate("middle", role="orchestrator")],
            "middle": [delegate("bottom")],
            "compacted": fill_the_context(),
            "long job": [*fill_the_context(), delegate("the job's child")],
        }
        scene.reported = scene.hermes.python(PROGRAM)
        scene.hermes.deliver()
        yield scene


def test_nothing_is_missing(scene):
    scene.assert_complete()


def test_compression_twice_in_one_turn_makes_a_chain(scene):
    a, b, c = scene.sessions("long turn")
    assert [lineage(span) for span in (a, b, c)] == [
        ("user", None, None),
        ("compression_split", a["session.id"], None),
        ("compression_split", b["session.id"], None),
    ]
    assert (c["hermes.session.root_id"], c["hermes.session.origin"]) == (a["session.id"], "user")
    assert [(scene.link(split).name, scene.link(split)["session.id"]) for split in (b, c)] == [
        ("compress", a["session.id"]),
        ("compress", b["session.id"]),
    ]


def test_a_child_started_after_compression_belongs_to_the_continuation(scene):
    assert scene.parent(scene.session("late child")) == scene.sessions("long turn")[-1]


def test_a_compressed_subagent_still_counts_as_one(scene):
    child, split = scene.sessions("long task")
    assert lineage(child) == ("subagent", scene.session("boss of a long task")["session.id"], None)
    assert lineage(split) == ("compression_split", child["session.id"], None)
    assert split["hermes.session.origin"] == "subagent"


def test_a_compressed_cron_job_still_counts_as_one(scene):
    job, split = scene.sessions("long job")
    child = scene.session("the job's child")
    assert [lineage(span) for span in (job, split, child)] == [
        ("cron", None, None),
        ("compression_split", job["session.id"], None),
        ("subagent", split["session.id"], None),
    ]
    assert split["hermes.session.origin"] == "cron"
    assert {span["hermes.cron.job_id"] for span in (job, split, child)} == {scene.reported["job"]}


def test_a_conversation_after_a_cron_job_is_not_taken_for_one(scene):
    session = scene.session("after the job")
    assert lineage(session) == ("user", None, None)
    assert session.get("hermes.cron.job_id") is None


def test_delegation_nests(scene):
    top, middle, bottom = map(scene.session, ("top", "middle", "bottom"))
    assert lineage(middle) == ("subagent", top["session.id"], None)
    assert lineage(bottom) == ("subagent", middle["session.id"], None)
    assert bottom["hermes.session.root_id"] == top["session.id"]
    link = scene.link(bottom)
    assert (link.name, link["session.id"]) == ("execute_tool delegate_task", middle["session.id"])


def test_compaction_in_place_invents_no_session(scene):
    if not scene.reported["can_compact_in_place"]:
        pytest.skip("this Hermes always changes the id when it compresses")
    session_id = scene.session("compacted")["session.id"]
    (compress,) = [span for span in scene.receiver.named("compress") if span["session.id"] == session_id]
    assert compress["hermes.compress.outcome"] == "in_place"


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    config = {"skills": {"creation_nudge_interval": 3}, "sessions": {"write_json_snapshots": True}}
    with open_scene(tmp_path_factory.mktemp("reviewed"), **config) as scene:
        scene.plan = {
            "boss": [delegate("worker")],
            "worker": [call("skills_list"), call(TODO)],
            "long turn": fill_the_context(),
        }
        scene.hermes.python("""
            for prompt in ("<<boss>>", "<<long turn>>"):
                new_agent().run_conversation(prompt)
                wait_for_background_agents()
        """)
        scene.hermes.deliver()
        yield scene


def test_a_review_of_a_split_is_its_child(reviewed):
    reviewed.assert_complete()
    _, split = reviewed.sessions("long turn")
    assert reviewed.parent(reviewed.session("review of long turn")) == split


@pytest.mark.skipif(HERMES_VERSION >= (0, 22), reason="subagents are not reviewed")
def test_a_review_of_a_subagent_is_its_child(reviewed):
    worker, review = reviewed.session("worker"), reviewed.session("review of worker")
    assert lineage(review) == ("review_agent", worker["session.id"], None)
    assert review["hermes.session.root_id"] == reviewed.session("boss")["session.id"]
    assert reviewed.link(review).name == "invoke_agent subagent"
    file = reviewed.hermes.files()[f"session_{worker['session.id']}.json"]
    assert file["messages"][-1]["content"] == "Done with worker."


def test_six_conversations_delegating_at_once_keep_their_own_children(tmp_path):
    def together(barrier, reply):
        def held():
            barrier.wait(120)
            return reply

        return held

    bosses, children = threading.Barrier(6), threading.Barrier(18)
    families = {f"boss {n}": [f"child {n}.{m}" for m in range(3)] for n in range(6)}
    with open_scene(tmp_path, delegation={"max_async_children": 18, "max_concurrent_children": 18}) as scene:
        for boss, cues in families.items():
            scene.plan[boss] = [together(bosses, delegate(*cues))]
            scene.plan |= {cue: [together(children, Reply("Done."))] for cue in cues}
        scene.hermes.python("""
            agents = [new_agent(enabled_toolsets=["todo", "delegation"]) for _ in range(6)]
            threads = [
                threading.Thread(target=agent.run_conversation, args=(f"<<boss {n}>>",))
                for n, agent in enumerate(agents)
            ]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            wait_for_background_agents()
        """)
        scene.hermes.deliver()

        scene.assert_complete()
        assert not children.broken
        assert len({span.trace_id for span in scene.spans}) == 6
        for boss, cues in families.items():
            parent = scene.session(boss)
            for child in map(scene.session, cues):
                assert lineage(child) == ("subagent", parent["session.id"], None)
                assert scene.link(child)["session.id"] == parent["session.id"]
