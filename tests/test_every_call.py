"""Auxiliary calls, retries, approvals and unusual outcomes. Each scenario has a session of its own."""

import json
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.support.hermes import HERMES_VERSION, Hermes
from tests.support.otlp import Receiver, assert_well_formed, outline
from tests.support.product import PRICES, Reply, ScriptedModel

pytestmark = [pytest.mark.every_release, pytest.mark.slow]

SCENARIOS = """
import asyncio
from agent import retry_utils
retry_utils.jittered_backoff = lambda *_, **__: 0.01  # Hermes 0.22 would wait 45 s between empty replies.
from agent import auxiliary_client
from hermes_cli.goals import GoalManager
from tools.registry import registry
from tools.terminal_tool import set_approval_callback

def ask(arguments, **_):
    request = dict(task="web_extract", messages=[{"role": "user", "content": arguments["text"]}])
    try:
        if arguments.get("async"):
            asyncio.run(auxiliary_client.async_call_llm(**request))
        else:
            auxiliary_client.call_llm(**request)
    except Exception:
        pass
    return "{}"

schema = {"name": "ask", "description": "Ask.", "parameters": {"type": "object", "properties": {}}}
registry.register(name="ask", toolset="file", schema=schema, handler=ask)

def turn(name, **options):
    toolsets = ["file", "terminal", "code_execution"]
    options = dict(enabled_toolsets=toolsets, stream_delta_callback=lambda text: None) | options
    return new_agent(session_id=name, **options).run_conversation(name)

open("a.txt", "w").write("a")
ask({"text": "Nobody's call."})
for name in "asks retried separate slow unknown mixed script commands empty judged".split():
    turn(name)

goals = GoalManager("judged")
goals.set("Finish.")
goals.evaluate_after_turn("Finished.")

def answer(command, *_, **__):
    time.sleep(0.3)
    return "deny" if "kept" in command else "once"

os.environ["HERMES_INTERACTIVE"] = "1"
set_approval_callback(answer)
turn("approvals")
"""

SCRIPT = """
from hermes_tools import read_file, terminal
read_file("a.txt")
terminal("exit 3")
"""


def terminal(command, **more):
    return Reply(calls=[("terminal", {"command": command, **more})])


PLAN = {
    "asks": [
        Reply(calls=[("ask", {"text": "plain"})]),
        Reply(calls=[("ask", {"text": "async", "async": True})]),
        Reply(calls=[("ask", {"text": "refused"})]),
    ],
    "retried": [Reply(breaks_off=True), Reply(breaks_off=True)],
    "separate": [Reply("Done.", output_tokens=9, reasoning_tokens=400, counts_reasoning_separately=True)],
    "slow": [Reply("Done.", seconds=0.3)],
    "unknown": [Reply(calls=[("zzqqxx", {})]), Reply(calls=[("my password is hunter2", {})])],
    "mixed": [Reply(calls=[("zzqqxx", {}), ("read_file", {"path": "a.txt"})])],
    "script": [Reply(calls=[("execute_code", {"code": SCRIPT})])],
    "commands": [terminal("grep absent /dev/null"), terminal("false"), terminal("sleep 5", timeout=1)],
    "approvals": [terminal("rm -rf ./kept"), terminal("rm -rf ./absent")],
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    asked = Counter()

    def play(request):
        name = request.messages[1]["content"].split()[0]
        replies = PLAN.get(name, ())
        asked[name] += 1
        return (
            replies[asked[name] - 1]
            if asked[name] <= len(replies)
            else Reply("" if name == "empty" else "Done.")
        )

    def play_auxiliary(request):
        if request.prompt == "refused":
            return Reply("Bad request.", status=400)
        return Reply(json.dumps({"done": True, "verdict": "done", "reason": "Yes."}), fresh_tokens=7000)

    with (
        ScriptedModel(play, auxiliary_script=play_auxiliary) as model,
        Receiver() as receiver,
        Hermes(tmp_path_factory.mktemp("calls"), model.url) as hermes,
    ):
        hermes.configure(
            tracing={"endpoint": receiver.url},
            approvals={"mode": "manual"},
            auxiliary={"title_generation": {"enabled": False}},
            tools={"tool_search": {"enabled": "off"}},
        )
        hermes.python(SCENARIOS)
        hermes.deliver()
    assert_well_formed(receiver.spans)

    def spans(session_id, operation=""):
        return [s for s in receiver.spans if s["session.id"] == session_id and s.name.startswith(operation)]

    return SimpleNamespace(spans=spans, all_spans=receiver.spans, ledger=model.ledger)


def without_chats(spans):
    return [line.removeprefix("    ") for line in outline(spans)[2:] if line != "    chat scripted"]


def test_only_the_call_outside_any_session_has_no_span(run):
    assert sum(span.name.startswith("chat") for span in run.all_spans) == len(run.ledger) - 1


def test_an_auxiliary_call_is_under_the_tool_that_made_it(run):
    assert without_chats(run.spans("asks")) == [
        *["execute_tool ask", "  chat scripted"] * 2,
        "execute_tool ask",
        "  chat scripted !400",
    ]
    plain, awaited, _ = [span for span in run.spans("asks", "chat") if span.get("hermes.call.purpose")]
    for span in (plain, awaited):
        assert (span["hermes.call.purpose"], span["gen_ai.provider.name"]) == ("web_extract", "custom")
        assert span["hermes.cost.usd"] == pytest.approx(7000 * PRICES["prompt"] + 10 * PRICES["completion"])


def test_the_goal_judge_is_under_the_session_after_its_turn(run):
    assert outline(run.spans("judged"))[-1] == "  chat scripted"
    judge = run.spans("judged", "chat")[-1]
    assert (judge["hermes.call.purpose"], judge["gen_ai.usage.input_tokens"]) == ("goal_judge", 7000)


def test_each_attempt_at_a_stream_has_a_span(run):
    *failed, answered = run.spans("retried", "chat")
    assert [(span.is_error, span["gen_ai.response.finish_reasons"]) for span in failed] == [
        (True, ["error"])
    ] * 2
    assert (answered.is_error, answered["gen_ai.usage.input_tokens"]) == (False, 100)
    assert failed[1].end_ns <= answered.start_ns


def test_reasoning_that_is_reported_separately_is_added_to_the_output_and_its_cost(run):
    (chat,) = run.spans("separate", "chat")
    assert (chat["gen_ai.usage.output_tokens"], chat["gen_ai.usage.reasoning.output_tokens"]) == (409, 400)
    assert chat["hermes.cost.usd"] == pytest.approx(100 * PRICES["prompt"] + 409 * PRICES["completion"])


def test_a_stream_has_the_time_to_its_first_chunk(run):
    (chat,) = run.spans("slow", "chat")
    assert chat["gen_ai.request.stream"] is True
    assert 0.3 <= chat["gen_ai.response.time_to_first_chunk"] <= (chat.end_ns - chat.start_ns) / 1e9


def test_a_call_to_an_unknown_tool_has_a_span_but_free_text_is_not_its_name(run):
    assert without_chats(run.spans("unknown")) == [
        "execute_tool zzqqxx !tool_not_run",
        "execute_tool unknown !tool_not_run",
    ]


def test_the_other_calls_beside_an_unknown_tool_have_one_span_each(run):
    skipped = " !tool_not_run" if HERMES_VERSION < (0, 19) else ""
    assert without_chats(run.spans("mixed")) == [
        "execute_tool zzqqxx !tool_not_run",
        f"execute_tool read_file{skipped}",
    ]


def test_a_scripts_tool_calls_are_under_its_span(run):
    assert without_chats(run.spans("script")) == [
        "execute_tool execute_code",
        "  execute_tool read_file",
        "  execute_tool terminal !tool_error",
    ]
    for span in run.spans("script", "execute_tool"):
        assert (span["gen_ai.conversation.id"], span["gen_ai.agent.name"]) == ("script", "user")


def test_a_commands_outcome_is_what_hermes_says(run):
    assert [span.get("error.type") for span in run.spans("commands", "execute_tool")] == [
        None,
        "tool_error",
        "timeout",
    ]


def test_giving_up_after_empty_replies_fails_the_turn(run):
    (turn,) = run.spans("empty", "invoke_agent")
    assert (turn["error.type"], turn["hermes.turn.exit_reason"]) == (
        "turn_failed",
        "empty_response_exhausted",
    )


def test_an_approval_has_its_wait_and_verdict_but_not_the_command(run):
    assert without_chats(run.spans("approvals")) == [
        "execute_tool terminal !tool_not_run",
        "  approval",
        "execute_tool terminal",
        "  approval",
    ]
    approvals = run.spans("approvals", "approval")
    assert [span["hermes.approval.verdict"] for span in approvals] == ["deny", "once"]
    assert all(span.end_ns - span.start_ns >= 0.3e9 for span in approvals)
    assert "rm -rf" not in str([span.attributes for span in run.all_spans])
