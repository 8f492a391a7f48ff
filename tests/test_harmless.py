"""Hermes does and writes the same with us as without us, even when our code fails."""

import pytest

from tests.support.hermes import HERMES_CAN_WRITE_FILES, TODO
from tests.support.product import Reply

needs_hermess_writer = pytest.mark.skipif(not HERMES_CAN_WRITE_FILES, reason="Hermes writes no files")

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

# Finds our functions by watching a healthy conversation, so that no module can be left out or misnamed.
SABOTAGE = """
import hermes_tracing, types
from collections import defaultdict

PACKAGE = os.path.dirname(hermes_tracing.__file__)
DEEPEST = 6
# The test's own way of making an agent must not depend on the functions that it breaks.
from tests.support.product import agents
config = agents.parse_config(agents.read_config_text(agents.Path(os.environ["HERMES_HOME"])))
agents.parse_config, agents.read_config_text = lambda _: config, lambda _: ""
converse("warm-up")  # Imports, and work that is done once.
depths = defaultdict(set)

def is_ours(frame):
    return frame.f_code.co_filename.startswith(PACKAGE) and "demo" not in frame.f_globals["__name__"]

def note_call(frame, event, argument):
    is_our_thread = threading.current_thread().name.startswith("hermes-tracing")
    if event == "call" and is_ours(frame) and not is_our_thread:
        depth, caller = 0, frame.f_back
        while caller and is_ours(caller):
            depth, caller = depth + 1, caller.f_back
        depths[frame.f_code].add(min(depth, DEEPEST))

threading.settrace(note_call)
sys.settrace(note_call)
results = {"healthy": converse("healthy")}
sys.settrace(None)
threading.settrace(None)

def broken(*args, **kwargs):
    raise RuntimeError("sabotage")

# Depth 0 is what Hermes calls. The wrapper holds the guard, so the two stay intact.
from tests.support.product import around, guard
intact = (guard.report.__code__.co_filename, around.__code__.co_filename)
with guard:
    sys.settrace(lambda frame, *_: depths.pop(frame.f_code, None) and None)
    guard.report(RuntimeError("sabotage"))
    sys.settrace(None)
used = {code: min(found) for code, found in depths.items() if min(found) and code.co_filename not in intact}
functions = [f for f in gc.get_objects() if type(f) is types.FunctionType and f.__code__ in used]
modules_broken = set()
for depth in sorted(set(used.values())):
    originals = {f: f.__code__ for f in functions if used[f.__code__] == depth and not f.__closure__}
    for function, code in originals.items():
        function.__code__ = broken.__code__
        modules_broken.add(code.co_filename)
    results[depth] = converse(f"broken-{depth}")
    for function, code in originals.items():
        function.__code__ = code
report(
    results=results,
    modules_used=sorted({code.co_filename for code in used if not code.co_freevars}),
    modules_broken=sorted(modules_broken),
)
"""


def script(request):
    if request.prompt != "Go." or request.step:
        return Reply("Done.")
    return Reply(calls=[(TODO, {}), ("delegate_task", {"goal": "Help."})])


def test_exceptions_in_our_code_never_reach_the_agent(hermes, model):
    """Make our functions raise, one call depth at a time, while real conversations run.

    A failure near the surface keeps the code below it from running, so each depth needs its own run.
    """
    model.script = script
    hermes.faults_expected = True
    hermes.configure(sessions={"write_json_snapshots": True}, tracing={"capture_content": True})
    reported = hermes.python(CONVERSATION + SABOTAGE)
    results = reported["results"]
    assert reported["modules_broken"] == reported["modules_used"]
    assert len(reported["modules_used"]) > 15 and len(results) > 4
    assert results["healthy"][:2] == ["Done.", True]
    assert results == dict.fromkeys(results, results["healthy"])
    faults = (hermes.home / "tracing" / "faults.log").read_text()
    assert faults.count("internal error, RuntimeError") >= len(results)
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
def test_the_wrappers_can_be_used_in_every_way_that_the_originals_can(hermes, receiver):
    hermes.python("""
        import pickle
        import run_agent

        class Equal(run_agent.AIAgent):
            def __eq__(self, other):  # This also makes the class unhashable.
                return True

        run_agent.AIAgent = Equal
        agents = [new_agent(session_id=name) for name in ("one", "two")]
        for agent in agents:
            Equal.run_conversation(self=agent, user_message="Go.")
        assert pickle.loads(pickle.dumps(os._exit)) is os._exit
    """)
    hermes.deliver()
    assert [turn["session.id"] for turn in receiver.named("invoke_agent")] == ["one", "two"]


@pytest.mark.skipif(HERMES_CAN_WRITE_FILES, reason="the next test includes this")
def test_hermess_output_is_as_without_us(hermes, model):
    def run(**config):
        hermes.configure(**config)
        result = hermes.python("report(said=new_agent().run_conversation('Go.')['final_response'])")
        return result, hermes.last.stdout

    model.script = lambda request: Reply("Grüße.") if request.step else Reply(calls=[(TODO, {})])
    assert run(plugins={"enabled": []}) == run()


@needs_hermess_writer
def test_hermess_ten_keys_and_its_output_are_as_without_us(hermes, model):
    def reply(request):
        return Reply("  <think>Hm.</think>\n\nGrüße.\n") if request.step else Reply(calls=[(TODO, {})])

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
    [
        pytest.param("existing", True, [16], marks=needs_hermess_writer),
        ("existing", False, []),
        ("off", True, [10] if HERMES_CAN_WRITE_FILES else []),
    ],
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


@needs_hermess_writer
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
