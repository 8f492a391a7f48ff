"""Jobs run by `hermes cron tick`. Before 0.19, their only record is each job's last run in jobs.json."""

import pytest

from tests.support.product import Reply

pytestmark = [pytest.mark.slow, pytest.mark.every_release]

TWO_TICKS = """
    from cron.jobs import create_job, trigger_job
    from cron.scheduler import tick

    jobs = [
        create_job(f"<<{name}>>", "every 24h", name, deliver=deliver, enabled_toolsets=["todo"])
        for name, deliver in (("good", "local"), ("flaky", "local"), ("undelivered", "webhook"))
    ]
    for _ in range(2):
        for job in jobs:
            trigger_job(job["id"])
        tick()
        time.sleep(3)  # for the worker, and for new session ids
"""


def test_a_running_hermes_keeps_the_runs_that_jobs_json_overwrites(scene):
    scene.hermes.configure(cron={"preflight": False})
    scene.plan = {"flaky": [Reply("No such key.", status=401)]}
    scene.hermes.python(TWO_TICKS)
    jobs = scene.hermes.tracing_json("jobs")
    assert {job["job_name"]: (job["runs"], job["failed_runs"], job["last_status"]) for job in jobs} == {
        "good": (2, 0, "ok"),
        "flaky": (2, 1, "ok"),
        "undelivered": (2, 2, "failed"),
    }
    assert len(scene.hermes.tracing_json("list", "--status", "failed")) == 3
