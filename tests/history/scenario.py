"""A day's work on real Hermes, through its own command line object, with a record of what really happened."""

import sqlite3
from contextlib import closing

from tests.support.hermes import TODO
from tests.support.product import Reply

SKILL = "tidy-logs"
PARENTS_SKILL = "by-the-user"
REFUSED_SKILL = "not-there"
PASTED_PROMPT = "Review the conversation above and update the skill library. (pasted)"
FRESH_TOKENS = {"top": 2000, "subagent": 300, "review": 50}
CONFIG = {
    "sessions": {"write_json_snapshots": True},
    "delegation": {"max_spawn_depth": 2},
    "display": {"streaming": False},
}

# Numbered, because Hermes 0.22 cuts off a reply that repeats itself.
_PADDING = "".join(f" So goes {n}." for n in range(1300))


def _create(name):
    text = f"---\nname: {name}\ndescription: Steps.\n---\n1. Do it.\n"
    return ("skill_manage", {"action": "create", "name": name, "content": text})


_REFUSED = ("skill_manage", {"action": "patch", "name": REFUSED_SKILL, "old_string": "a", "new_string": "b"})
_CALLS = {
    "go delegate": [("delegate_task", {"goal": "goal: lead", "role": "orchestrator"})],
    "goal: lead": [("delegate_task", {"goal": "goal: leaf"})],
    "go delegate once": [("delegate_task", {"goal": "goal: leaf"})],
    "go delegate much": [("delegate_task", {"goal": "goal: grow"})],
    "go write a skill": [_create(PARENTS_SKILL)],
}
_STEPS_TO_GROW = 6


class Script:
    def __init__(self):
        self._grown = 0

    def __call__(self, request):
        if request.is_review and request.prompt != PASTED_PROMPT:
            calls = [_create(SKILL), _REFUSED][request.step : request.step + 1]
            return Reply("" if calls else "Saved.", calls, fresh_tokens=FRESH_TOKENS["review"])
        is_child = request.messages[1]["content"].startswith("goal: ")
        tokens = FRESH_TOKENS["subagent" if is_child else "top"]
        if request.messages[1]["content"] == "goal: grow":
            self._grown += 1
            calls = [(TODO, {})] if self._grown <= _STEPS_TO_GROW else []
            cached = 180_000 if self._grown == _STEPS_TO_GROW else 0
            return Reply(f"{self._grown}{_PADDING}", calls, fresh_tokens=tokens, cache_read_tokens=cached)
        prompt = "go delegate once" if "go delegate once" in request.prompt else request.prompt
        calls = _CALLS.get(prompt, []) if request.step == 0 else []
        return Reply(
            "" if calls else f"Done.{'' if is_child else _PADDING[:8400]}", calls, fresh_tokens=tokens
        )


# The truth is taken from the agents as they are built and run, which no reader of the home can see.
PLAY = f"""
import cli, run_agent

truth = {{}}
Agent = run_agent.AIAgent
build, run, compress = Agent.__init__, Agent.run_conversation, Agent._compress_context

def built(agent, *args, **kwargs):
    build(agent, *args, **kwargs)
    agent.first_id = agent.session_id

def ran(agent, *args, **kwargs):
    if threading.current_thread().name == "bg-review":
        truth[agent.first_id] = ["review_agent", agent._parent_session_id]
    elif agent._delegate_depth:
        truth[agent.session_id] = ["subagent", agent._parent_session_id]
    else:
        truth.setdefault(agent.session_id, ["cron" if agent.platform == "cron" else "user", None])
    return run(agent, *args, **kwargs)

def compressed(agent, *args, **kwargs):
    before = agent.session_id
    result = compress(agent, *args, **kwargs)
    if agent.session_id != before:
        truth[agent.session_id] = ["compression_split", before]
    return result

Agent.__init__, Agent.run_conversation, Agent._compress_context = built, ran, compressed
shell = cli.HermesCLI(toolsets=["todo", "memory", "skills", "delegation"])

def say(*prompts):
    for prompt in prompts:
        shell.chat(prompt)
        wait_for_background_agents()
    return shell.session_id

def branch():
    parent = shell.session_id
    shell.process_command("/branch")
    truth[shell.session_id] = ["user", parent]
    return say("on the branch")

root = say("go delegate", "go write a skill", "go delegate much")
first_branch = branch()
shell.process_command(f"/resume {{root}}")
say("back again", "and on", "and on again")
shell.process_command("/compress")
split = say("after compression")
shell.agent._skill_nudge_interval = 1
say("this one is reviewed")
shell.agent._skill_nudge_interval = 0
last_branch = branch()
shell.process_command("/new")
fresh = say(*[f"fresh start {{n}}" for n in range(7)], {PASTED_PROMPT!r})

from cron.jobs import create_job
from cron.scheduler import run_job

job = create_job("go delegate once", "every 24h", name="nightly", enabled_toolsets=["delegation"])
assert run_job(job)[0]
wait_for_background_agents()
report(truth=truth, root=root, first_branch=first_branch, split=split, last_branch=last_branch, fresh=fresh)
report(job=job["id"])
"""


def play(hermes, model, *, traced):
    model.script = Script()
    hermes.configure(**CONFIG, **({} if traced else {"plugins": {"enabled": []}}))
    return hermes.python(PLAY)


def rows_of(home):
    with closing(sqlite3.connect(home / "state.db")) as database:
        database.row_factory = sqlite3.Row
        return {row["id"]: dict(row) for row in database.execute("SELECT * FROM sessions")}
