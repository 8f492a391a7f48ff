"""A home that version 0.2 wrote opens, whole, in this one. Do not loosen these tests.

The programs that run on the release name its modules, which cannot change. This version is reached only
as users reach it.
"""

import re
import shutil
import sys
from collections import Counter
from types import SimpleNamespace

import pytest
import requests

from tests.released.answers import ask, assert_contains
from tests.support.hermes import Hermes
from tests.support.otlp import Receiver
from tests.support.ui import running_ui

TYPES = {"user", "cron", "subagent", "review_agent", "compression_split"}
SKILL = "release-checklist"
GROUPS = "type origin trigger model day family job person platform profile purpose"
QUESTIONS = [
    ("list",),
    ("list", "--skill", SKILL),
    ("list", "--status", "interrupted"),
    ("list", "--job", "nightly"),
    ("list", "--person", "ann"),
    ("list", "--search", "incident", "--active-since", "1d", "--all-profiles"),
    ("tree", "--calls"),
    ("show", "creator"),
    ("show", "killed"),
    ("changes", "--diff"),
    ("changes", "--memory"),
    ("tools",),
    *[("usage", "--by", by) for by in GROUPS.split()],
    ("backfill",),
]
WRITE_THE_HOME = """
import os, sys
from pathlib import Path
from hermes_tracing.demo import scratch, story
from hermes_tracing.demo.agents import new_agent
from hermes_tracing.demo.model import Reply, ScriptedModel
from hermes_tracing.demo.play import play
from hermes_tracing.recording import lifetime

lifetime.EXIT_WAIT_SECONDS = 60
with ScriptedModel(story.Story(), story.SUMMARY) as model:
    config = {
        "tracing": {"endpoint": sys.argv[1], "metrics": True, "capture_people": True},
        "tools": {"tool_search": {"enabled": "off"}},
    }
    scratch.write_config(Path(os.environ["HERMES_HOME"]), model.url, story.CONFIG | config)
    play()

    os.environ["HERMES_INTERACTIVE"] = "1"
    agent = new_agent(session_id="creator", enabled_toolsets=["cronjob", "memory"], user_id="ann")
    (cron_tool,) = [name for name in agent.valid_tool_names if name.startswith("cronjob")]
    calls = [
        (cron_tool, {"action": "create", "name": "later", "schedule": "every 1h", "prompt": "Look."}),
        ("memory", {"action": "add", "target": "memory", "content": "Releases are on Tuesdays."}),
    ]
    model.script = lambda request: Reply("Done.") if request.step else Reply(calls=calls)
    agent.run_conversation("Look every hour.")
"""
A_DAY_LATER = """
from hermes_tracing.cli.main import main
from hermes_tracing.store import folding
folding._IDLE_SECONDS = 0
main(["list"])
"""
KILLED_IN_MID_TURN = """
import os
from hermes_tracing.demo.agents import new_agent
from hermes_tracing.demo.model import Reply, ScriptedModel

with ScriptedModel(lambda request: Reply(calls=[("read_file", {"path": "deploy.log"})])) as model:
    agent = new_agent(session_id="killed", base_url=model.url)
    agent.tool_complete_callback = lambda *_: os.kill(os.getpid(), 9)
    agent.run_conversation("Go.")
"""
# Two histograms have gained this label, so their totals go on in new series beside the old ones.
ADDED_LABELS = {("gen_ai.operation.name", "execute_tool"), ("gen_ai.operation.name", "invoke_agent")}
DELTAS = {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "delta"}


def export(hermes, *options, env=None):
    with Receiver() as receiver:
        receiver.takes_metrics = True
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url} | (env or {})
        hermes.run(sys.executable, "-m", "hermes_tracing", "export", *options, env=env)
        spans = {span.span_id: span for span in receiver.spans}
        series = {
            (point.name, *sorted(point.labels.items())): point for point in receiver.metric_requests[-1]
        }
        return SimpleNamespace(spans=spans, series=series, named=receiver.named)


def restore(hermes, original):
    shutil.rmtree(hermes.home)
    shutil.copytree(original, hermes.home)


@pytest.fixture(scope="module")
def written(tmp_path_factory, second_release):
    """All five types, metrics, a job's creator, archived identities and a killed process's journal.

    The other values are what the release itself finds there. `original` is the home before it looked.
    """
    directory = tmp_path_factory.mktemp("released")
    with Receiver() as receiver, Hermes(directory, "http://127.0.0.1:9/v1") as hermes:
        receiver.takes_metrics = True
        hermes.run(sys.executable, "-c", WRITE_THE_HOME, receiver.url, env=second_release)
        hermes.run(sys.executable, "-c", A_DAY_LATER, env=second_release)
        folder = hermes.home / "tracing"
        assert list(folder.glob("identities/*.archive")) and list(folder.glob("creators/job-*"))
        assert not list(folder.glob("identities/*/*.json")) and not list(folder.glob("written/*.json"))
        unsent = second_release | {"OTEL_TRACES_EXPORTER": "none"}
        hermes.run(sys.executable, "-c", KILLED_IN_MID_TURN, env=unsent, code=-9)
        assert list(folder.glob("journals/*.jsonl"))
        original = shutil.copytree(hermes.home, directory / "original")

        waiting = export(hermes, env=second_release | DELTAS)
        everything = export(hermes, "--all", env=second_release)
        answers = ask(hermes, QUESTIONS, second_release)
        yield SimpleNamespace(
            hermes=hermes, original=original, answers=answers, waiting=waiting, everything=everything
        )


@pytest.fixture
def hermes(written):
    """The home as the release left it, at the path where it was written."""
    restore(written.hermes, written.original)
    return written.hermes


def test_every_question_has_the_same_answer(written, hermes):
    assert {each["session_type"] for each in written.answers["list",]} == TYPES
    assert all(written.answers.values())
    for question, answer in ask(hermes, QUESTIONS).items():
        released = written.answers[question]
        if "--search" in question:  # It now finds more, such as a review, which state.db lacks.
            found = {each["own_session_id"] for each in released}
            answer = [each for each in answer if each["own_session_id"] in found]
        assert_contains(answer, released, question)


def test_only_unsent_spans_and_uncounted_work_are_sent(written, hermes):
    assert {span["session.id"] for span in written.waiting.spans.values()} == {"killed"}
    sent = export(hermes, env=DELTAS)
    assert sent.spans == written.waiting.spans
    assert values(sent.series).items() >= values(written.waiting.series).items()
    assert {dict(key[1:]).get("session.type") for key in sent.series} == {"user", None}


def without_sdk(resource):
    return {key: value for key, value in resource.items() if not key.startswith("telemetry.sdk.")}


def values(series):
    totals = Counter()
    for key, point in series.items():
        totals[tuple(each for each in key if each not in ADDED_LABELS)] += point.value
    return {key: pytest.approx(total) for key, total in totals.items()}


def test_every_span_and_total_is_sent_as_the_release_sends_it(written, hermes):
    sent, before = export(hermes, "--all"), written.everything
    assert {span["session.type"] for span in before.spans.values()} == TYPES
    assert sent.spans == before.spans
    assert {dict(key[1:]).get("session.type") for key in before.series} == {*TYPES, None}
    assert values(sent.series).items() >= values(before.series).items()
    # With another start or instance id, a back end would take the totals for a new series.
    resource = next(iter(before.series.values())).resource
    for point in sent.series.values():
        assert without_sdk(point.resource) == without_sdk(resource)
    for key, point in before.series.items():
        if dict(key[1:]).get("session.type") not in ("user", None):  # which the killed turn may have begun
            assert sent.series[key].start_ns == point.start_ns


def test_no_trajectory_file_changes(hermes):
    before = hermes.files()
    assert hermes.tracing_json("backfill", "--write")["stamped"] == 0
    assert hermes.files() == before
    # Only the files that we wrote may be pruned, which the release noted in its store.
    listed = hermes.tracing("prune", "--older-than", "0s").stdout
    assert before and all(name in listed for name in before)


def test_the_archives_give_every_lineage_back_after_the_store_is_lost(written, hermes):
    for path in (*hermes.home.glob("tracing/store.db*"), *hermes.home.glob("sessions/session_*.json")):
        path.unlink()
    (hermes.home / "tracing" / "store.db").write_bytes(b"not a database" * 1000)
    hermes.tracing("list", code=None)
    keys = ("own_session_id", "session_type", "parent_session_id", "trace_id", "span_id")
    now, before = hermes.tracing_json("list"), written.answers["list",]
    assert [[each[key] for key in keys] for each in now] == [[each[key] for key in keys] for each in before]


def test_new_work_joins_what_the_release_recorded(written, hermes, model, receiver):
    """A resumed session stays in its trace, a job's run names its creator, and the totals go on."""
    before = written.everything
    (split,) = before.named("session compression_split")
    (scheduling,) = before.named("execute_tool cronjob")
    receiver.takes_metrics = True
    hermes.model_url = model.url
    hermes.configure(tracing={"endpoint": receiver.url, "metrics": True})
    hermes.python(f"""
        from cron.jobs import list_jobs
        from cron.scheduler import run_job
        new_agent(session_id={split["session.id"]!r}).run_conversation("Again.")
        run_job(next(job for job in list_jobs() if job["name"] == "later"))
    """)
    now = export(hermes, "--all")
    assert now.named("session compression_split") == [split]
    turns = now.named("invoke_agent compression_split")
    assert [span.parent_span_id for span in turns] == [split.span_id] * 3
    run = now.named("session cron")[-1]
    assert (run["hermes.cron.scheduled_by"], run.links) == ("creator", [scheduling.span_id])
    (key,) = [
        k for k in before.series if k[0] == "hermes.turns" and ("session.type", "compression_split") in k
    ]
    assert now.series[key].value == before.series[key].value + 1


def test_every_address_of_the_page_shows_the_same_thing(written, hermes):
    listed = written.answers["list",]
    review = next(each for each in listed if each["session_type"] == "review_agent")
    own, root = review["own_session_id"], review["root_session_id"]
    cron = next(each["own_session_id"] for each in listed if each["session_type"] == "cron")
    # Each address, a text that it shows, and one that it would show if a parameter were ignored.
    addresses = [
        ("", root, "No such"),
        ("view=overview&profile=default&since=all&sort=cost&page=1", root, "No such"),
        ("view=running", "Nothing is running", root),
        ("view=changes", SKILL, "No edit"),
        ("view=changes&memory=1", "Tuesdays", SKILL),
        (f"view=changes&skill={SKILL}", SKILL, "Tuesdays"),
        (f"family={own}", own, cron),
        (f"session={own}", "skill_manage", cron),
        (f"session={root}&tab=transcript", "Migration 0042 was never applied", cron),
        (f"session={root}&tab=transcript&message=1", "Find out why", "Migration 0042 was never applied"),
        (f"session={own}&tab=transcript&replayed=1", "Migration 0042 was never applied", "Unfold"),
        (f"session={own}&download=1", f'"own_session_id": "{own}"', "<html"),
        (f"family={root}&download=1", 'id="family"', "<script"),
        ("type=cron&type=unknown", cron, root),
        ("platform=cron", cron, root),
        ("job=nightly", cron, root),
        ("status=interrupted", "killed", root),
        ("person=ann", "creator", root),
        ("search=incident", root, cron),
        ("tool=write_file", root, cron),
        (f"skill={SKILL}", root, cron),
        ("since=2999-01-01", "Clear the filters", root),
        ("until=2001-01-01", "Clear the filters", root),
        ("active_since=2999-01-01", "Clear the filters", root),
    ]
    with running_ui("ui", "--no-open", "--port", "0", env=hermes.env) as url, requests.Session() as browser:
        browser.trust_env = False
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]+", url)
        for address, shown, left_out in addresses:
            page = browser.get(f"{url}&{address}")
            text = re.sub("<datalist.*?</datalist>", "", page.text)  # the form suggests every name
            assert (page.status_code, shown in text, left_out in text) == (200, True, False), address
        for address, status in (("profile=none", 404), ("page=x", 400)):
            assert browser.get(f"{url}&{address}").status_code == status
