"""A day on a real gateway. The provider's own ledger must equal the spans, and what `usage` reports."""

import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.lineage.gateway import Irc, run_gateway
from tests.lineage.scene import call, delegate, fill_the_context, open_scene
from tests.support.hermes import wait_until
from tests.support.otlp import assert_well_formed, outline
from tests.support.product import PRICES, Reply

pytestmark = [pytest.mark.slow, pytest.mark.every_release]

TOKENS = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens",
}
TOOLS = ["todo", "memory", "skills", "delegation"]


def was_billed(reply):
    return reply.status == 200 and not reply.breaks_off


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    with open_scene(tmp_path_factory.mktemp("day")) as scene, ThreadPoolExecutor() as pool:
        hermes, model = scene.hermes, scene.model
        hermes.configure(
            plugins={"enabled": ["hermes-tracing", Irc.PLUGIN]},
            platform_toolsets={"irc": TOOLS, "cron": ["todo"]},
            display={"tool_progress": "off", "busy_input_mode": "queue"},
            skills={"creation_nudge_interval": 5},
            fallback_model={
                "provider": "custom",
                "model": "spare",
                "base_url": model.url,
                "api_key": "none",
            },
            tracing={"endpoint": scene.receiver.url},
        )
        # No two auxiliary calls have the same tokens, so one that is missed cannot be made up for by another.
        sizes = itertools.count(7001)
        model.auxiliary_script = lambda request: Reply("Some words", fresh_tokens=next(sizes))
        scene.plan = {
            "morning": [replace(call("skills_list"), cache_read_tokens=500)],
            "delegates": [delegate("child")],
            "broken stream": [Reply(breaks_off=True), Reply(breaks_off=True)],
            "cut off": [Reply("The first half", finish_reason="length")],
            "fills up": [
                replace(reply, calls=[("skill_view", {"name": f"absent-{n}"})])
                for n, reply in enumerate(fill_the_context())
            ],
            "falls back": [Reply("No such key.", status=401)],
        }
        irc = Irc(hermes.home)
        connected = pool.submit(irc.accept)

        def has_caught_up():
            return len(scene.receiver.named("chat")) >= len(model.ledger)

        with run_gateway(hermes, irc.env):
            connected.result()
            with irc.stream:
                for cue in ("morning", "broken stream", "cut off", "fills up"):
                    irc.say(f"<<{cue}>>", f"Done with {cue}.")
                wait_until(lambda: scene.receiver.named("invoke_agent review_agent"), "a review")
                irc.say("/new", "reset")
                for cue in ("falls back", "delegates"):
                    irc.say(f"<<{cue}>>", f"Done with {cue}.")
                wait_until(lambda: scene.receiver.named("invoke_agent subagent"), "the subagent")
                run_a_cron_job(hermes)
                wait_until(lambda: scene.asked["nightly"] and has_caught_up(), "the last calls")
        hermes.deliver()
        yield scene


def run_a_cron_job(hermes):
    hermes.python("""
        from cron.jobs import create_job
        from cron.scheduler import run_job

        assert run_job(create_job("<<nightly>>", "every 24h"))[0]
    """)


def test_the_day_had_every_kind_of_call(day):
    chats = day.receiver.named("chat")
    assert_well_formed(day.spans)
    assert {span["session.type"] for span in chats} == {
        "user",
        "compression_split",
        "subagent",
        "review_agent",
        "cron",
    }
    assert {span.get("hermes.call.purpose") for span in chats} == {None, "title_generation", "compression"}
    assert "chat spare" in {span.name for span in chats}


def test_the_spans_equal_the_ledger_call_for_call(day):
    recorded = Counter(tuple(map(span.get, TOKENS.values())) for span in day.receiver.named("chat"))
    served = Counter(
        tuple(getattr(reply, kind) if was_billed(reply) else None for kind in TOKENS)
        for reply in day.model.ledger
    )
    assert recorded == served, outline(day.spans)


def test_usage_equals_the_ledger(day):
    total = day.hermes.tracing_json("usage")["total"]
    billed = list(filter(was_billed, day.model.ledger))
    assert (total["calls"], total["failed_calls"]) == (len(day.model.ledger), 3)
    assert {kind: total[kind] for kind in TOKENS} == {
        kind: sum(getattr(reply, kind) for reply in billed) for kind in TOKENS
    }


def test_every_call_to_a_model_with_a_price_has_its_cost(day):
    for span in day.receiver.named("chat scripted"):
        if not span.is_error:
            prompt, output, cached = map(span.get, TOKENS.values())
            cost = (prompt - cached) * PRICES["prompt"] + cached * PRICES["cache_read"]
            assert span.get("hermes.cost.usd") == pytest.approx(cost + output * PRICES["completion"]), span


def test_titles_and_summaries_are_under_the_session_that_they_served(day):
    parents = {
        (span["hermes.call.purpose"], day.parent(span).name.split()[0], span["session.id"])
        for span in day.receiver.named("chat")
        if span.get("hermes.call.purpose")
    }
    first, second = (day.session(cue)["session.id"] for cue in ("morning", "falls back"))
    assert parents >= {
        ("title_generation", "session", first),
        ("title_generation", "session", second),
        ("compression", "compress", first),
    }
