"""`usage` counts each call once, and says what it does not know."""

import json

import pytest

from tests.history.homes import SUMMARY, at, id_at, turn
from tests.reading.traced import Traced, chat

PRICED = {"estimated_cost_usd": 1.0, "cost_status": "estimated"}


def count_by_task(home, session_id, *rows):
    """Each row is a model, a task, calls, input tokens and cost, as in Hermes's session_model_usage."""
    with home.database() as database:
        database.execute(
            """CREATE TABLE IF NOT EXISTS session_model_usage
               (session_id, model, task, api_call_count, input_tokens, estimated_cost_usd)"""
        )
        database.executemany(
            "INSERT INTO session_model_usage VALUES (?, ?, ?, ?, ?, ?)", [(session_id, *row) for row in rows]
        )


def groups(home, by, *filters, keys=("calls", "input_tokens", "cost_usd")):
    return {
        each[by]: tuple(each[key] for key in keys)
        for each in home.json("usage", "--by", by, *filters)["groups"]
    }


def said(home, *arguments):
    return " ".join(home.run(*arguments).out.split())


def test_untraced_spend_is_split_by_model_and_includes_auxiliary_calls_and_reviews(home):
    session = home.row(0, turn("hi"), api_call_count=3, input_tokens=300, **PRICED)
    count_by_task(
        home,
        session,
        ("big", "", 2, 200, 0.75),
        ("fallback", "", 1, 100, 0.25),
        ("small", "title_generation", 1, 10, 0.01),
        ("big", "background_review", 4, 400, 2.0),
    )
    assert groups(home, "model") == {
        "big": (6, 600, 2.75),
        "fallback": (1, 100, 0.25),
        "small": (1, 10, 0.01),
    }
    assert groups(home, "purpose") == {
        "background_review": (4, 400, 2),
        "turn": (3, 300, 1),
        "title_generation": (1, 10, 0.01),
    }
    assert groups(home, "type", "--type", "review_agent") == {"review_agent": (4, 400, 2)}
    assert home.json("usage")["total"]["sessions"] == 1
    assert "reviews cost" not in said(home, "usage")
    home.row(-60, turn("earlier"))
    assert "Up to 2026-05-15 11:00, some sessions were not traced" in said(home, "usage")
    assert "reviews cost" not in said(home, "usage", "--since", "2026-05-15T11:30")


def test_a_split_by_model_that_covers_only_part_of_a_session_is_not_used(home):
    count_by_task(
        home, home.row(0, turn("hi"), api_call_count=3, input_tokens=300, **PRICED), ("new", "", 1, 100, 0.5)
    )
    assert groups(home, "model") == {"old-model": (3, 300, 1)}


@pytest.mark.parametrize(("version", "titles"), [("0.1.0", 1), ("9.0", 0)])
def test_hermess_count_of_auxiliary_calls_is_added_only_if_we_made_no_spans_for_them(home, version, titles):
    traced = Traced(home, version)
    traced.turn(traced.session("s", 0), 0, chat())
    traced.journal.close()
    count_by_task(
        home,
        home.row(0, turn("hi"), id="s", input_tokens=1000),
        ("m", "", 1, 1000, 0.5),
        ("m", "title_generation", 1, 10, 0.01),
    )
    assert home.json("usage")["total"]["calls"] == 1 + titles


def test_in_a_resumed_session_no_call_counts_twice(home, traced):
    session = traced.session("s", 0, hermes__reconstructed=True)
    traced.turn(session, 60, chat(), chat(tokens=(20, 1), cost=0.02, hermes__call__purpose="compression"))
    traced.turn(traced.session("review", 61, "review_agent", session), 61, chat(tokens=(300, 1), cost=0.3))
    home.row(0, turn("hi"), id="s", api_call_count=3, input_tokens=1200, **PRICED)
    count_by_task(home, "s", ("m-2026", "compression", 2, 50, 0.05), ("m", "background_review", 3, 700, 0.7))
    assert groups(home, "purpose") == {
        "turn": (4, 1500, 1.3),
        "background_review": (2, 400, 0.4),
        "compression": (2, 50, 0.05),
    }


def test_a_resumed_sessions_unpriced_calls_stay_unknown(home, traced):
    traced.turn(traced.session("s", 0, hermes__reconstructed=True), 60, chat())
    home.row(
        0,
        turn("hi"),
        id="s",
        api_call_count=3,
        input_tokens=1200,
        estimated_cost_usd=0.5,
        cost_status="estimated",
    )
    assert groups(home, "type", keys=("calls", "unpriced_calls")) == {"user": (3, 2)}
    assert "$0.5000+" in said(home, "usage")


def test_a_database_that_never_counted_calls_has_one_for_each_reply(home, traced):
    talk = [message for prompt in "abcd" for message in turn(prompt)]
    root = home.row(0, talk, api_call_count=None, input_tokens=4000)
    assert home.json("show", root)["usage"]["calls"] == 4
    split = home.row(5, [SUMMARY, *talk[-1:], *turn("e"), *turn("f")], parent=root, api_call_count=0)
    assert home.json("show", split)["usage"]["calls"] == 2
    traced.turn(traced.session(root, 0, hermes__reconstructed=True), 60, chat())
    home.row(0, turn("resumed"), api_call_count=1, input_tokens=5000)
    assert [home.json("show", root)["usage"][key] for key in ("calls", "input_tokens")] == [5, 5000]


def test_prices_apply_to_the_past_and_win_over_hermess_estimate(home, traced):
    home.row(0, turn("hi"), input_tokens=600_000, cache_read_tokens=400_000, output_tokens=100_000)
    traced.turn(traced.session("s", 1), 1, chat("mine", (1_000_000, 0), cost=9), chat("other"))
    assert home.json("usage")["total"]["cost_sources"] == ["hermes"]
    prices = {
        "old-model": {"input": 2, "output": 10, "cache_read": 0.5},
        "mine": {"input": "1.5", "output": 0},
    }
    (home.path / "config.yaml").write_text(json.dumps({"tracing": {"prices": prices}}))
    assert groups(home, "model", keys=("cost_usd", "cost_sources")) == {
        "old-model": (2.4, ["prices"]),
        "mine": (1.5, ["prices"]),
        "other": (0.5, ["hermes"]),
    }
    assert home.json("show", "s")["usage"]["cost_usd"] == 2
    assert "from tracing.prices for 2 calls, and Hermes's estimate for the rest" in said(home, "usage")


@pytest.mark.parametrize(
    "price",
    [
        "3",
        "{input: 3}",
        "{input: $3, output: 1}",
        "{input: 3, output: -1}",
        "{input: 1, output: 1, cache: 1}",
    ],
)
def test_a_price_that_cannot_be_used_is_named(home, traced, price):
    traced.turn(traced.session("s", 1), 1, chat())
    (home.path / "config.yaml").write_text(f"tracing: {{prices: {{m: {price}}}}}")
    output = home.run("usage")
    assert "m in tracing.prices is ignored: it must be" in output.err and "$0.5000" in output.out


def test_a_subscription_reads_included(home, traced):
    traced.turn(traced.session("s", 0), 0, chat(cost=0, hermes__cost__status="included"))
    home.row(1, turn("hi"), estimated_cost_usd=0, cost_status="included")
    for command in (["usage"], ["list"], ["tree", "--calls"], ["show", "s"], ["show", id_at(1)]):
        assert "included" in said(home, *command) and "$0" not in said(home, *command)


def test_a_refused_call_is_free_but_one_without_usage_or_in_flight_is_unknown(home, traced):
    traced.turn(traced.session("refused", 0), 0, chat(), chat(tokens=None, error__type="429"))
    traced.turn(traced.session("silent", 1), 1, chat(), chat(tokens=None))
    traced.turn(traced.session("killed", 2), 2, hanging=chat(tokens=None))
    traced.journal.close()
    keys = ("input_tokens", "cost_usd", "unmetered_calls", "unpriced_calls")
    assert groups(home, "family", keys=keys) == {
        "refused": (1000, 0.5, 0, 0),
        "silent": (1000, 0.5, 1, 1),
        "killed": (None, None, 1, 1),
    }
    assert "1,000+" in said(home, "tree", "silent") and "+" not in said(home, "tree", "refused")
    assert "process_ended unknown" in said(home, "tree", "killed", "--calls")
    assert "0.0" not in said(home, "tree", "killed", "--calls")


@pytest.mark.parametrize("moment", ["2026-05-15T12:01", "2026-05-15T12:01:30", "2026-05-15T12:02"])
def test_since_and_until_share_out_every_call(home, traced, moment):
    session = traced.session("s", 0)
    for minute in (0.5, 1.2, 1.8, 2.5):
        traced.turn(session, minute, chat())
    home.row(1.1, turn("untraced"))
    assert sum(home.json("usage", option, moment)["total"]["calls"] for option in ("--since", "--until")) == 5


def test_a_jobs_and_a_persons_spend_includes_what_they_started_and_can_be_compared(home, traced):
    (home.path / "cron").mkdir()
    (home.path / "cron" / "jobs.json").write_text(json.dumps({"jobs": [{"id": "j1", "name": "Nightly"}]}))
    for day, children in ((0, 0), (1, 2)):
        run = traced.session(f"run-{day}", day * 1440, "cron", hermes__cron__job_id="j1")
        for session in (
            run,
            *(traced.session(f"child-{n}", day * 1440, "subagent", run) for n in range(children)),
        ):
            traced.turn(session, day * 1440, chat(gen_ai__usage__cache_read__input_tokens=250))
    shared = traced.session("shared", 1440)
    traced.turn(shared, 1440, chat(cost=0.1), local__sender__id="1", local__sender__name="Ann")
    traced.turn(shared, 1441, chat(cost=0.4), local__sender__id="2", local__sender__name="Bo")

    period = ("--since", at(1430).isoformat(), "--until", at(2870).isoformat(), "--compare")
    keys = ("job_name", "cost_usd", "share", "cache_hit_rate", "cost_change")
    assert groups(home, "job", *period, keys=keys) == {
        "j1": ("Nightly", 1.5, 0.75, 0.25, 2),
        None: (None, 0.5, 0.25, 0, None),
    }
    assert "Nightly 3,000 $1.5000 25% +$1.0000 (+200%) more calls per run" in said(
        home, "usage", "--by", "job", *period
    )
    assert groups(home, "person", "--type", "user", keys=("person_name", "cost_usd")) == {
        "2": ("Bo", 0.4),
        "1": ("Ann", 0.1),
    }
    assert groups(home, "type", "--person", "ann") == {"user": (1, 1000, 0.1)}
    assert home.ids("--person", "Bo") == ["shared"]
    assert len(home.ids("--job", "nightly")) == len(home.ids("--job", "j1")) == 4
    assert "--compare needs --since" in home.run("usage", "--compare", code=2).err
