"""A home after some weeks of use, with a family for everything that the web page can draw.

The spans are written as journals, since real Hermes cannot be made to run for days or fail on demand.
"""

import json
import random
from datetime import datetime

from tests.history.homes import NOON, SUMMARY, Home, delegation, turn
from tests.reading.traced import Traced, chat, tool
from tests.support.product import local_names, names

HOUR, DAY = 60, 24 * 60
HOSTILE = """"'></title></style></script><img src=x onerror="window.injected=1">{{7*7}}&amp;"""
HOSTILE_ID = "../<b id=injected>a&b=c#d\" onmouseover='window.injected=1"
SECRET = "sk-proj-" + "a1B2c3D4" * 6
JOB_RUNS = 500

_TOPICS = (
    "Draft the quarterly report",
    "Why is checkout slow on Mondays?",
    "Plan the move to Postgres 17",
    "Summarise the support inbox",
    "Compare three hosting offers",
    "Fix the flaky payment test",
    "Translate the help pages",
)
_PATCH = {
    "action": "patch",
    "name": "db-migrations",
    "old_string": "1. Take a backup.\n2. Run the migration.",
    "new_string": "1. Take a backup.\n2. Rehearse on a copy.\n3. Run the migration.",
}
_NOTE = {"action": "add", "target": "memory", "content": f"The staging key is {SECRET}"}


class BusyHome(Home):
    """Times are minutes before now. Keep this object alive: its open journal keeps one family running."""

    def __init__(self, path, capsys=None):
        super().__init__(path, capsys)
        (path / "config.yaml").write_text("plugins: {enabled: [hermes-tracing]}\n")
        with self.database() as database:
            for column in ("title", "origin_json", "chat_type"):
                database.execute(f"ALTER TABLE sessions ADD COLUMN {column}")
        self.traced = Traced(self)
        self._now = (datetime.now() - NOON).total_seconds() / 60
        self._chance = random.Random(0)

    def fill(self):
        self._migration()
        self._everyday_conversations()
        self._jobs()
        self._from_before_tracing()
        self._hostile_family()
        self._running_family()
        return self

    def start(self, session_id, ago, kind="user", parent=None, messages=(), row=None, **details):
        details.setdefault("hermes__platform", "cron" if kind == "cron" else "telegram")
        identity = self.traced.session(session_id, self._now - ago, kind, parent, **details)
        counts = {"api_call_count": 0, "input_tokens": 0, "output_tokens": 0}
        self.row(self._now - ago, messages, id=session_id, parent=identity.parent_id, **counts | (row or {}))
        return identity

    def work(self, session, ago, *calls, **options):
        self.traced.turn(session, self._now - ago, *calls, **options)

    def steps(self, count, context=8000, tools=("read_file", "terminal", "search_files")):
        """Model calls with a growing context, most of it cached, and a tool call after each but the last."""
        calls = []
        for step in range(count):
            cached = context if step else 0
            context += self._chance.randint(1500, 9000)
            cost = round((context - cached) * 3e-6 + cached * 3e-7 + 0.006, 6)
            more = {names.CACHE_READ_TOKENS: cached}
            name, facts, _ = chat("sonnet", (context, self._chance.randint(80, 700)), cost, **more)
            calls += [(name, facts, self._chance.randint(4, 25))]
            calls += [tool(self._chance.choice(tools), self._chance.randint(1, 20))]
        return calls[:-1]

    def _migration(self):
        """A conversation over three days, with every kind of child."""
        goals = ("List the tables that need a new index", "Rehearse the migration on staging")
        opening = turn("Move the orders to the new schema.", *map(delegation, goals))
        opening += turn(
            f"Go ahead. The key is {SECRET}", ("terminal", {"command": "make migrate"}, {"code": 0})
        )
        ann = {
            "user_id": "1001",
            "origin_json": '{"user_name": "Ann"}',
            "title": "Migrate the orders database",
        }
        sender = {local_names.SENDER_ID: "1001", local_names.SENDER_NAME: "Ann"}
        begin = 3 * DAY
        root = self.start("orders", begin, messages=opening, row=ann)
        self.work(root, begin, *self.steps(9), **sender)
        indexes = self.start("indexes", begin - 1, "subagent", root, turn(goals[0]))
        self.work(indexes, begin - 1, *self.steps(5))
        rehearsal = self.start("rehearsal", begin - 1.5, "subagent", root, turn(goals[1]))
        self.work(rehearsal, begin - 1.5, *self.steps(10))
        restore = self.start("restore", begin - 3, "subagent", rehearsal, turn("Restore last night's backup"))
        refused = chat("sonnet", None, **{names.ERROR_TYPE: "429"})
        self.work(restore, begin - 3, *self.steps(3), refused, error=names.TURN_FAILED)
        self.work(root, begin - 5 * HOUR, *self.steps(8, 60_000), **sender)
        self._review("review", begin - 5 * HOUR - 4.5, root, opening, "skill_manage", _PATCH)
        compress = (names.COMPRESS, {names.COMPRESS_OUTCOME: "split"}, 20)
        self.work(root, DAY, *self.steps(6, 110_000), compress, **sender)
        kept = [*opening[:3], SUMMARY, *opening[-3:], *turn("Now drop the old tables.")]
        split = self.start("continued", DAY - 3.4, "compression_split", root, kept)
        self.work(split, DAY - 3.4, *self.steps(5))
        self.work(split, 3 * HOUR, *self.steps(7, 30_000), **sender)
        self._review("second-review", 3 * HOUR - 4, split, kept, "memory", _NOTE)

    def _review(self, session_id, ago, parent, replayed, editor, arguments):
        kind = "memory" if editor == "memory" else "skills"
        review = self.traced.session(
            session_id, self._now - ago, "review_agent", parent, hermes__review__kind=kind
        )
        own = turn("Review the conversation above.", (editor, arguments, {"success": True}))
        facts = {
            names.TOOL_NAME: editor,
            names.TOOL_CALL_ID: own[2]["tool_call_id"],
            names.TOOL_ACTION: arguments["action"],
            names.TOOL_CHANGED: True,
            names.SKILL_NAME: arguments.get("name"),
            names.MEMORY_TARGET: arguments.get("target"),
        }
        self.work(review, ago, *self.steps(3, 70_000), (f"{names.TOOL} {editor}", facts, 1), *self.steps(1))
        content = {"session_id": parent.session_id, **review.file_keys(), "messages": [*replayed, *own]}
        (self.sessions / f"session_{session_id}.json").write_text(json.dumps(content, indent=2))

    def _everyday_conversations(self):
        for number in range(45):
            ago, title = self._chance.uniform(6 * HOUR, 27 * DAY), _TOPICS[number % len(_TOPICS)]
            row = {"title": title, "user_id": "1002", "origin_json": '{"user_name": "Bo"}'}
            root = self.start(f"talk-{number}", ago, messages=turn(title), row=row)
            self.work(root, ago, *self.steps(self._chance.randint(2, 14)))
            for child in range(self._chance.choice((0, 0, 1, 3))):
                helper = self.start(f"talk-{number}-{child}", ago - 1, "subagent", root, turn("Look it up"))
                self.work(helper, ago - 1, *self.steps(5))
            if number % 3 == 0:
                review = self.traced.session(
                    f"talk-{number}-review", self._now - ago + 8, "review_agent", root
                )
                self.work(review, ago - 8, *self.steps(2, 40_000))

    def _jobs(self):
        jobs = [{"id": "inbox", "name": "Check the inbox"}, {"id": "odd", "name": HOSTILE}]
        (self.path / "cron").mkdir()
        (self.path / "cron" / "jobs.json").write_text(json.dumps({"jobs": jobs}))
        for job, count in (("inbox", JOB_RUNS), ("odd", 2)):
            for number in range(count):
                ago = (number + 0.5) * HOUR + (job == "odd") * 20 * DAY
                run = self.traced.session(
                    f"{job}-{number}", self._now - ago, "cron", hermes__cron__job_id=job
                )
                self.work(run, ago, chat("haiku", cost=0.004), error="401" if number % 200 == 3 else None)

    def _from_before_tracing(self):
        def old(session_id, ago, messages, **columns):
            self.row(self._now - ago, messages, id=session_id, **columns)

        begin = 9 * DAY
        opening = turn("Tidy the photo library.", delegation("Find the duplicates"))
        priced = {"estimated_cost_usd": 0.42, "cost_status": "estimated"}
        old("photos", begin, opening, title="Tidy the photo library", **priced)
        old("duplicates", begin - 0.02, turn("Find the duplicates"), parent="photos", source="subagent")
        old("mystery", begin - 2 * HOUR, [], parent="photos", config=None)

    def _hostile_family(self):
        messages = turn(HOSTILE, (HOSTILE, {HOSTILE: HOSTILE}, HOSTILE), delegation(HOSTILE + "\u202egoal"))
        row = {"title": HOSTILE, "user_id": HOSTILE, "origin_json": json.dumps({"user_name": HOSTILE})}
        ago = 15 * DAY
        root = self.start(HOSTILE_ID, ago, messages=messages, row=row, hermes__platform=HOSTILE)
        self.work(root, ago, chat(HOSTILE), tool(HOSTILE, error=HOSTILE), error=HOSTILE)
        child = self.start(HOSTILE_ID + "2", ago - 1, "subagent", root, turn(HOSTILE + "\u202egoal"))
        self.work(child, ago - 1, chat(HOSTILE))
        edit = {"action": "patch", "name": HOSTILE, "old_string": "\ud800", "new_string": HOSTILE}
        self._review("odd-review", ago - 2, root, messages, "skill_manage", edit)

    def _running_family(self):
        root = self.start("audit", 6, messages=turn("Audit the dependencies")[:1], hermes__platform="cli")
        self.work(root, 6, *self.steps(3), hanging=tool("delegate_task"))
        helper = self.start("licences", 4, "subagent", root, turn("Check every licence")[:1])
        self.work(helper, 4, *self.steps(2), hanging=tool("terminal"))
