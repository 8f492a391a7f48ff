"""Send a home's waiting spans from a command. Unlike an exiting Hermes, a command can afford to wait."""

import time

from hermes_tracing.cli.render.output import complain
from hermes_tracing.cli.render.progress import Meter
from hermes_tracing.config.settings import Settings
from hermes_tracing.export.sender import Report, Sender
from hermes_tracing.store.database import read_store
from hermes_tracing.store.schema import Delivery
from hermes_tracing.store.tables import span_rows
from hermes_tracing.util.folder import Folder

# Give up after waiting this long for the endpoint or for another process without any progress.
GIVE_UP_SECONDS = 60.0
LOCK_WAIT_SECONDS = 1.0


def send(folder: Folder, settings: Settings) -> Report:
    """Keep sending for as long as waiting can help, and return the totals."""
    sender = Sender(folder, settings)
    total = Report()
    waiting = count_spans(folder, Delivery.WAITING)
    deadline = time.monotonic() + GIVE_UP_SECONDS
    announced = False
    with Meter("Sending spans", waiting) as meter:
        while True:
            report = sender.send_waiting(
                LOCK_WAIT_SECONDS,
                lambda so_far: meter.reach(total.sent + so_far.sent),
                retry_refused_now=True,
            )
            total.sent += report.sent
            total.refused += report.refused
            total.rejected += report.rejected
            total.rejection = report.rejection or total.rejection
            total.sampled_out += report.sampled_out
            total.done, total.problem, total.retry_after = report.done, report.problem, report.retry_after
            before, waiting = waiting, count_spans(folder, Delivery.WAITING)
            if not waiting:
                total.done, total.problem = True, None
            if total.done or (report.problem and not report.retry_after):
                return total
            if waiting < before:
                deadline = time.monotonic() + GIVE_UP_SECONDS
            if time.monotonic() + report.retry_after > deadline:
                return total
            if report.problem:
                complain(f"{report.problem} Trying again in {pause_asked(report)}, as it asked.")
                time.sleep(report.retry_after)
            elif not announced:
                announced = True
                complain("another process is sending this home's spans. Waiting for it.")


def pause_asked(report: Report) -> str:
    return f"{max(1, round(report.retry_after))} s"


def count_spans(folder: Folder, delivery: Delivery) -> int:
    with read_store(folder) as store:
        return span_rows.count(store, delivery)
