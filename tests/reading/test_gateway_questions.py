"""The questions at the top of docs/queries.md, asked of a real gateway where two people share a chat."""

import json
import re
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lineage.gateway import Irc, run_gateway
from tests.lineage.scene import call, delegate, open_scene
from tests.support.hermes import ROOT, wait_until
from tests.support.product import SKILL, SKILL_TEXT, Reply

pytestmark = pytest.mark.slow

COMMANDS = dict(
    re.findall(r"^\| (.+\?) \| `hermes tracing (.+)` \|$", (ROOT / "docs/queries.md").read_text(), re.M)
)
TITLE = "Jam \x1b[2J[red]day"
RUNNING = "What is running now?"


def text(scene, question):
    return scene.hermes.tracing(*shlex.split(COMMANDS[question])).stdout


def answer(scene, question):
    return json.loads(scene.hermes.tracing(*shlex.split(COMMANDS[question]), "--json").stdout)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    config = {
        "plugins": {"enabled": ["hermes-tracing", Irc.PLUGIN]},
        "platform_toolsets": {"irc": ["skills", "file", "delegation"], "cron": ["todo", "delegation"]},
        "display": {"tool_progress": "off", "busy_input_mode": "queue"},
        "tools": {"tool_search": {"enabled": "off"}},
    }
    with open_scene(tmp_path_factory.mktemp("chat"), **config) as scene, ThreadPoolExecutor() as pool:
        hermes, may_go_on = scene.hermes, threading.Event()
        with (hermes.home / "config.yaml").open("a") as file:
            file.write("group_sessions_per_user: false\n")
        path = str(hermes.home / "skills" / SKILL / "SKILL.md")
        scene.model.auxiliary_script = lambda request: Reply(TITLE)
        scene.plan = {
            "ann writes": [call("skill_manage", action="create", name=SKILL, content=SKILL_TEXT)],
            "bob delegates": [delegate("child")],
            "child": [
                call("read_file", path="/no/such/file"),
                call("patch", path=path, old_string="Deploy to staging", new_string="Deploy on Fridays"),
                lambda: may_go_on.wait(120) and Reply("Done with child."),
            ],
            "nightly": [delegate("job's child")],
        }
        irc = Irc(hermes.home)
        connected = pool.submit(irc.accept)
        with run_gateway(hermes, irc.env):
            connected.result()
            with irc.stream:
                irc.say_in_the_room("ann", "<<ann writes>> about marmalade", "Done with ann writes.")
                irc.say_in_the_room("bob", "<<bob delegates>>")
                wait_until(lambda: scene.asked["child"] == 3, "the subagent's last call")
                scene.while_running = answer(scene, RUNNING), text(scene, RUNNING)
                may_go_on.set()
                scene.wait_for("child")
                scene.wait_for("bob delegates")
        hermes.python("""
            from cron.jobs import create_job
            from cron.scheduler import run_job

            assert run_job(create_job("<<nightly>>", "every 24h", name="nightly"))[0]
            wait_for_background_agents()
        """)
        hermes.deliver()
        yield scene


def own_id(scene, cue):
    return scene.session(cue)["session.id"]


def output_tokens(scene, *cues):
    return sum(span["gen_ai.usage.output_tokens"] for cue in cues for span in scene.calls(cue))


def test_which_edit(scene):
    question = "Who edited this skill, and what changed?"
    patched, created = answer(scene, question)
    assert [(edit["own_session_id"], edit["tool"], edit["asked_by"]) for edit in (created, patched)] == [
        (own_id(scene, "ann writes"), "skill_manage", "ann"),
        (own_id(scene, "child"), "patch", "bob"),
    ]
    assert re.search(r"^-.*Deploy to staging.*\n\+.*Deploy on Fridays", patched["diff"], re.M)
    assert "asked by bob" in text(scene, question)


def test_which_person(scene):
    groups = {group["person"]: group for group in answer(scene, "Who spent the most?")["groups"]}
    bobs = output_tokens(scene, "bob delegates", "child")
    assert groups["bob"]["output_tokens"] == bobs
    assert groups[None]["output_tokens"] == output_tokens(scene, "nightly", "job's child")
    assert groups["ann"]["output_tokens"] >= output_tokens(scene, "ann writes")  # and the title
    listed = {row["own_session_id"] for row in answer(scene, "What has this person been doing?")}
    assert listed == {own_id(scene, "bob delegates"), own_id(scene, "child")}


def test_which_job(scene):
    groups = answer(scene, "Which cron job made the bill rise?")["groups"]
    (job,) = [group for group in groups if group["job"]]
    assert (job["job_name"], job["sessions"], job["previous"]["calls"]) == ("nightly", 2, 0)
    assert job["output_tokens"] == output_tokens(scene, "nightly", "job's child")
    assert [row["session_type"] for row in answer(scene, "What did this job do?")] == ["subagent", "cron"]


def test_what_is_running_now(scene):
    rows, shown = scene.while_running
    assert [row["own_session_id"] for row in rows] == [own_id(scene, "ann writes"), own_id(scene, "child")]
    assert [each["name"] for each in rows[1]["running"]["open_calls"]] == ["chat scripted"]
    assert rows[1]["usage"]["calls"] == 2
    assert "chat scripted" in shown
    assert answer(scene, RUNNING) == []


def test_search_titles_and_tools(scene):
    question = "Where did we talk about that?"
    (found,) = answer(scene, question)
    assert found["own_session_id"] == own_id(scene, "ann writes")
    assert found["title"].endswith("[red]day")
    assert "[red]day" in text(scene, question)
    tools = {row["tool"]: row["failures"] for row in answer(scene, "Which tools fail or are slow?")}
    assert tools == {"skill_manage": 0, "delegate_task": 0, "read_file": 1, "patch": 0}


def test_every_other_question_has_an_answer_that_fits_80_columns(scene):
    for question, command in COMMANDS.items():
        if not command.startswith("show "):  # whose file is only an example
            shown = text(scene, question)
            assert "\x1b" not in shown
            assert all(len(line) <= 80 for line in shown.splitlines()), shown
    assert len(answer(scene, "What was active last night?")) == 4
