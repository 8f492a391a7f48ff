"""Agents that no conversation starts: the curator, kanban workers and batch runs."""

import json
import os
import sys

import pytest

from tests.lineage.scene import NO_CUE, TRACE, TRACEPARENT, call, lineage
from tests.support.hermes import BIN, HERMES_VERSION
from tests.support.product import SKILL, SKILL_TEXT, Reply

pytestmark = pytest.mark.slow

# As `python -m batch_runner`, with each way in which a platform may start a pool's workers.
BATCH_RUNNER = """
import multiprocessing, runpy, sys
multiprocessing.set_start_method(sys.argv.pop(1))
runpy.run_module("batch_runner", run_name="__main__", alter_sys=True)
"""


@pytest.mark.every_release
def test_the_curator_is_a_review_without_a_parent(scene):
    skill = scene.hermes.home / "skills" / SKILL
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text(SKILL_TEXT)
    mark = f"from tools.skill_usage import mark_agent_created; mark_agent_created({SKILL!r})"
    scene.hermes.run(sys.executable, "-c", mark)
    scene.plan[NO_CUE] = [call("skill_view", name=SKILL)]
    options = ["--consolidate"] if HERMES_VERSION >= (0, 17) else []
    scene.hermes.cli("curator", "run", "--sync", *options)
    scene.hermes.deliver()

    scene.assert_complete()
    assert lineage(scene.session(NO_CUE)) == ("review_agent", None, "curator")


def test_a_kanban_worker_is_a_root_whatever_started_its_dispatcher(scene):
    scene.plan[NO_CUE] = [call("kanban_complete", summary="Finished.")]
    scene.hermes.cli("kanban", "create", "A chore", "--assignee", "default")
    path = f"{BIN}{os.pathsep}{scene.hermes.env['PATH']}"
    scene.hermes.cli("kanban", "dispatch", env={"PATH": path, "TRACEPARENT": TRACEPARENT})
    scene.wait_for(NO_CUE)

    session = scene.session(NO_CUE)
    assert lineage(session) == ("user", None, "kanban")
    assert session.trace_id != TRACE


@pytest.mark.parametrize("start_method", [pytest.param("fork", marks=pytest.mark.every_release), "spawn"])
def test_a_batch_runs_spans_arrive_although_its_workers_are_terminated(scene, start_method):
    if start_method == "fork" and not hasattr(os, "fork"):
        pytest.skip("this platform cannot fork")
    cues = [f"item {n}" for n in range(4)]
    scene.plan = {cue: [scene.once_connected(Reply("Done."))] for cue in cues}
    dataset = scene.hermes.workdir / "prompts.jsonl"
    dataset.write_text("".join(json.dumps({"prompt": f"<<{cue}>>"}) + "\n" for cue in cues))
    options = {
        "dataset_file": dataset,
        "batch_size": 2,
        "num_workers": 2 if start_method == "fork" else 1,  # each spawned one imports Hermes anew
        "run_name": "trial",
        "distribution": "terminal_only",
        "model": "scripted",
        "base_url": scene.hermes.model_url,
        "api_key": "none",
    }
    flags = [f"--{name}={value}" for name, value in options.items()]
    scene.hermes.run(sys.executable, "-c", BATCH_RUNNER, start_method, *flags)

    scene.assert_complete()
    assert [lineage(scene.session(cue)) for cue in cues] == [("user", None, "batch")] * 4
    assert len({span.trace_id for span in scene.spans}) == 4
    assert not [span.name for span in scene.spans if span.is_error]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
def test_a_programs_own_pools_are_delivered_whether_or_not_it_is_already_tracing(scene):
    scene.hermes.configure(plugins={"enabled": []}, tracing={"endpoint": scene.receiver.url})
    scene.plan = {cue: [scene.once_connected(Reply("Done."))] for cue in ("early", "late")}
    scene.hermes.python("""
        import multiprocessing
        import hermes_tracing

        def converse(prompt):
            new_agent(session_db=None).run_conversation(prompt)

        hermes_tracing.instrument()
        for prompt in ("<<early>>", "<<late>>"):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                pool.apply(converse, [prompt])
    """)

    scene.assert_complete()
    assert [lineage(scene.session(cue)) for cue in ("early", "late")] == [("user", None, None)] * 2
