"""Hermes does and writes the same with us as without us, even when our code fails."""

import pytest

from hermes_tracing.demo.model import Reply

# A tool call, a delegation, a review and a compression: every wrapper and hook runs.
CONVERSATION = """
def converse(session_id):
    agent = new_agent(session_id=session_id)
    agent._skill_nudge_interval = 1
    history = [{"role": role, "content": "word " * 1500} for role in ("user", "assistant") * 8]
    result = agent.run_conversation("Go.", conversation_history=history)
    wait_for_background_agents()
    compressed, _ = agent._compress_context(result["messages"], "")
    todo = next(message["content"] for message in result["messages"] if message["role"] == "tool")
    return [result["final_response"], result["completed"], todo, len(result["messages"]), len(compressed)]
"""


def script(request):
    if request.prompt != "Go." or request.step:
        return Reply("Done.")
    return Reply(calls=[("todo", {}), ("delegate_task", {"goal": "Help."})])


def test_exceptions_in_our_code_never_reach_the_agent(hermes, model):
    """Module after module, every function is made to raise while real conversations run."""
    model.script = script
    hermes.faults_expected = True
    hermes.configure(sessions={"write_json_snapshots": True}, tracing={"capture_content": True})
    reported = hermes.python(
        CONVERSATION
        + """
import gc, types

results = {"healthy": converse("healthy")}

def broken(*args, **kwargs):
    raise RuntimeError("sabotage")

def functions_of(module):
    # Closures are the wrappers themselves, and _end and _finish are parts of them that only hold guards.
    return [
        each for each in gc.get_objects()
        if type(each) is types.FunctionType and each.__module__ == module and not each.__closure__
        and each.__qualname__ not in ("_end", "_finish", "before_tool", "after_tool")
    ]

# Grouped by depth: a failure near the surface would keep the deeper code from running at all.
for group in ("capture.arguments", "capture.agents", "capture.hosts capture.features", "capture.turn",
              "capture.model_calls capture.tool_calls capture.compression trajectories.writer",
              "hermes.tool_results capture.content masking.messages", "recording.journal"):
    originals = {f: f.__code__ for name in group.split() for f in functions_of(f"hermes_tracing.{name}")}
    assert originals
    for function in originals:
        function.__code__ = broken.__code__
    results[group] = converse(f"broken-{len(results)}")
    for function, code in originals.items():
        function.__code__ = code
report(results=results)
"""
    )
    results = reported["results"]
    assert results["healthy"][:2] == ["Done.", True]
    assert results == dict.fromkeys(results, results["healthy"])
    faults = (hermes.home / "tracing" / "faults.log").read_text()
    assert faults.count("internal error, RuntimeError") >= len(results) - 1
    assert "sabotage" not in hermes.last.stdout + faults
    assert "tracing" not in hermes.last.stdout


def test_hermess_own_exception_passes_through(hermes, receiver):
    reported = hermes.python("""
        agent = new_agent()
        raised = SystemExit("from deep inside Hermes")

        def fail(*args, **kwargs):
            raise raised

        agent._build_api_kwargs = fail
        try:
            agent.run_conversation("Go.")
        except SystemExit as caught:
            report(same=caught is raised)
    """)
    hermes.deliver()
    assert reported == {"same": True}
    assert [span["error.type"] for span in receiver.named("invoke_agent")] == ["SystemExit"]


@pytest.mark.every_release
def test_hermess_ten_keys_and_its_output_are_as_without_us(hermes, model):
    def reply(request):
        return Reply("  <think>Hm.</think>\n\nGrüße.\n") if request.step else Reply(calls=[("todo", {})])

    def run(**config):
        hermes.configure(**config)
        hermes.python("new_agent(session_id='same', session_db=None).run_conversation('Go.')")
        (file,) = hermes.files().values()
        (hermes.home / "sessions" / "session_same.json").unlink()
        return file, hermes.last.stdout

    def steady(file):
        """Without what differs between any two runs: times, and the ids of calls."""
        for message in file["messages"]:
            message.pop("tool_call_id", None)
            for call in message.get("tool_calls", ()):
                call.update(id="", call_id="", response_item_id="")
        prompt = [line for line in file["system_prompt"].splitlines() if "started" not in line]
        times = {key: len(file[key][:19]) for key in ("session_start", "last_updated")}
        return file | times | {"system_prompt": prompt}

    model.script = reply
    snapshots = {"write_json_snapshots": True}
    plain, plain_output = run(plugins={"enabled": []}, sessions=snapshots)
    assert len(plain) == 10
    for config in ({"sessions": snapshots}, {}):
        file, output = run(**config)
        assert len(file) == 16
        assert steady({key: file[key] for key in plain}) == steady(plain)
        assert output == plain_output


@pytest.mark.parametrize(
    ("trajectories", "snapshots", "keys"),
    [("existing", True, [16]), ("existing", False, []), ("off", True, [10])],
)
def test_the_trajectories_setting(hermes, receiver, trajectories, snapshots, keys):
    hermes.configure(tracing={"trajectories": trajectories}, sessions={"write_json_snapshots": snapshots})
    hermes.python("new_agent().run_conversation('Go.')")
    hermes.deliver()
    assert [len(file) for file in hermes.files().values()] == keys
    assert len(receiver.spans) == 3


def test_disabling_the_sdk_stops_spans_but_not_lineage(hermes, receiver):
    hermes.python("new_agent().run_conversation('Go.')", env={"OTEL_SDK_DISABLED": "true"})
    hermes.deliver()
    assert [file["session_type"] for file in hermes.files().values()] == ["user"]
    assert receiver.requests == []


def test_a_reply_full_of_blank_lines_never_reaches_hermess_quadratic_tidying(hermes, model):
    replies = iter([f"<a>{chr(10) * 40_000}b\n", "Some <b>text</b>.\n"])
    model.script = lambda request: Reply(next(replies))
    tidied = hermes.python("""
        agent, tidied = new_agent(), []
        tidy = agent._clean_session_content
        agent._clean_session_content = lambda text: tidied.append(text) or tidy(text)
        agent.run_conversation("Two.", conversation_history=agent.run_conversation("One.")["messages"])
        report(tidied=tidied)
    """)["tidied"]
    assert tidied == ["Some <b>text</b>."]
    (file,) = hermes.files().values()
    assert file["messages"][1]["content"].count("\n") == 40_000
