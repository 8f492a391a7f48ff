"""Read Hermes's cron jobs. An unnamed job is named after its prompt, so names are never stored."""

import json
from pathlib import Path
from typing import NamedTuple


class Job(NamedTuple):
    name: str | None
    last_error: str | None


def read_jobs(home: Path) -> dict[str, Job]:
    """By id. Empty if the file is missing or damaged, since a job's id is enough to go on."""
    try:
        content = json.loads((home / "cron" / "jobs.json").read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    jobs = content.get("jobs") if isinstance(content, dict) else content
    return {
        str(job["id"]): Job(*(str(job[key]) if job.get(key) else None for key in Job._fields))
        for job in (jobs if isinstance(jobs, list) else ())
        if isinstance(job, dict) and "id" in job
    }
