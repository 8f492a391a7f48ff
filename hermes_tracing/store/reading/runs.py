"""Which row of ``runs`` a session belongs to."""

from hermes_tracing.model.outcome import NOT_STARTED


def of_session(column: str) -> str:
    """SQL for this column of the run of a row of ``sessions``. NULL unless Hermes recorded the run's end."""
    return f"""CASE WHEN sessions.type = 'cron' THEN (
        SELECT CASE WHEN run.end_ns >= sessions.start_ns THEN run.{column} END FROM runs AS run
        WHERE run.job_id = sessions.cron_job AND run.start_ns <= sessions.start_ns
          AND run.error_type IS NOT '{NOT_STARTED}'
        ORDER BY run.start_ns DESC LIMIT 1
    ) END"""
