"""Send the waiting spans at least once. A span is marked as sent only after the endpoint accepts it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from hermes_tracing.export.packages import how_to_install, missing_packages
from hermes_tracing.export.transport import Answer, Failure, Transport
from hermes_tracing.settings import GRPC, Settings
from hermes_tracing.store import span_rows
from hermes_tracing.store.database import add_to_counter, open_store, read_note, transaction, write_note
from hermes_tracing.store.schema import Delivery
from hermes_tracing.store.span_rows import BATCH_SPANS, StoredSpan
from hermes_tracing.util.folder import Folder
from hermes_tracing.util.locks import Lock
from hermes_tracing.util.urls import printable

# Names of the notes in the store that `doctor` reads.
LAST_FAILURE = "last_failure"
LAST_REFUSAL = "last_refusal"
PARTLY_REJECTED = "partly_rejected"

_BATCH_LIMIT = "batch_limit"
_SMALLEST_BATCH = 4
_MAX_RETRY_AFTER_SECONDS = 3600


@dataclass
class Report:
    sent: int = 0
    refused: int = 0
    """Spans that the endpoint refused even when sent alone. They stay in the store and are not retried."""
    rejected: int = 0
    """Spans rejected in a partial success. OTLP does not say which ones, and forbids sending them again."""
    sampled_out: int = 0
    done: bool = False
    """True if no spans are waiting. If false without a ``problem``, another process is sending."""
    problem: str | None = None
    retry_after: float = 0


def open_transport(settings: Settings) -> Transport:
    """This imports OpenTelemetry, so check ``missing_packages`` first."""
    if settings.protocol == GRPC:
        from hermes_tracing.export.over_grpc import GrpcTransport

        return GrpcTransport(settings)
    from hermes_tracing.export.over_http import HttpTransport

    return HttpTransport(settings)


def _is_sampled(trace_id: str, ratio: float) -> bool:
    """The rule of the SDK's TraceIdRatioBased sampler, so that other services keep the same traces."""
    return int(trace_id, 16) % 2**64 < round(ratio * 2**64)


class _StoppedError(Exception):
    def __init__(self, answer: Answer) -> None:
        self.answer = answer


class Sender:
    def __init__(self, folder: Folder, settings: Settings) -> None:
        self._folder = folder
        self._settings = settings
        self._address = printable(settings.endpoint or "")
        self._missing = missing_packages(settings)
        if not self._missing:
            self._transport = open_transport(settings)

    def send_waiting(self, wait: float = 0, on_progress: Callable[[Report], object] | None = None) -> Report:
        """Send until the first failure. If another process is sending, wait up to ``wait`` seconds."""
        if self._missing:
            problem = self._describe("the OpenTelemetry packages are not installed")
            return Report(problem=f"{problem} {how_to_install()}")
        report = Report(done=not self._folder.store.exists())
        if report.done or not (lock := Lock.take(self._folder.sender_lock, wait)):
            return report
        with lock:
            if self._asked_to_wait(report):
                return report
            try:
                while batch := self._next_batch(report):
                    self._deliver(batch, report)
                    if on_progress:
                        on_progress(report)
            except _StoppedError as stopped:
                self._note_failure(stopped.answer, report)
            else:
                report.done = True
        return report

    def _asked_to_wait(self, report: Report) -> bool:
        """Whether a Retry-After is still in force. It is kept in the store, so every process obeys it."""
        with open_store(self._folder) as store:
            failure = read_note(store, LAST_FAILURE)
        if failure and failure["endpoint"] == self._address:
            remaining = failure["time"] + failure["retry_after"] - time.time()
            if 0 < remaining <= failure["retry_after"]:
                report.problem, report.retry_after = self._describe(failure["reason"]), remaining
        return report.problem is not None

    def _next_batch(self, report: Report) -> list[StoredSpan]:
        ratio = self._settings.sample_ratio
        while True:
            with open_store(self._folder) as store:
                batch = span_rows.next_batch(store, limit=read_note(store, _BATCH_LIMIT, BATCH_SPANS))
                left_out = [
                    each for each in batch if ratio < 1 and not _is_sampled(each.span.trace_id, ratio)
                ]
                if not left_out:
                    return batch
                with transaction(store):
                    span_rows.mark(store, left_out, Delivery.SAMPLED_OUT)
            report.sampled_out += len(left_out)
            if kept := [each for each in batch if _is_sampled(each.span.trace_id, ratio)]:
                return kept

    def _deliver(self, batch: list[StoredSpan], report: Report) -> None:
        answer = self._attempt(batch, report)
        if answer.accepted:
            return
        # Some servers answer 400 to everything, for example an HTTPS server that receives plain HTTP.
        # To tell bad spans from a bad endpoint, probe with an empty batch and then with single spans.
        for probe in ([], batch[-1:], batch[:1], [batch[len(batch) // 2]]):
            if len(probe) < len(batch) and self._attempt(probe, report).accepted:
                rest = [each for each in batch if not probe or each is not probe[0]]
                self._isolate(rest, answer, report)
                return
        raise _StoppedError(Answer(Failure.RECEIVER_ERROR, f"{answer.reason} to every request"))

    def _isolate(self, batch: list[StoredSpan], refusal: Answer, report: Report) -> None:
        """Split a refused batch in half repeatedly, to deliver all spans except those that are refused."""
        for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
            if not half or self._attempt(half, report).accepted:
                continue
            if len(half) > 1:
                self._isolate(half, refusal, report)
                continue
            with open_store(self._folder) as store, transaction(store):
                span_rows.mark(store, half, Delivery.REFUSED)
                write_note(store, LAST_REFUSAL, refusal.reason)
            report.refused += 1

    def _attempt(self, batch: list[StoredSpan], report: Report) -> Answer:
        """Send one request. Raises _StoppedError for any failure except a refusal of this batch."""
        began = time.monotonic()
        answer = self._transport.send([each.span for each in batch])
        share_of_timeout = (time.monotonic() - began) / self._settings.timeout
        if answer.failure and answer.failure.is_temporary and share_of_timeout > 0.9:
            # Without smaller batches, a slow endpoint or network would time out on this one forever.
            with open_store(self._folder) as store:
                write_note(store, _BATCH_LIMIT, max(_SMALLEST_BATCH, len(batch) // 2))
        if answer.failure not in (None, Failure.BAD_BATCH):
            raise _StoppedError(answer)
        if answer.accepted and batch:
            rejected = min(max(answer.rejected, 0), len(batch))
            with open_store(self._folder) as store, transaction(store):
                span_rows.mark(store, batch, Delivery.SENT)
                add_to_counter(store, PARTLY_REJECTED, rejected)
                write_note(store, LAST_FAILURE, None)
                if share_of_timeout < 0.25 and read_note(store, _BATCH_LIMIT, BATCH_SPANS) < 2 * len(batch):
                    write_note(store, _BATCH_LIMIT, min(BATCH_SPANS, 2 * len(batch)))
            report.sent += len(batch) - rejected
            report.rejected += rejected
        return answer

    def _note_failure(self, answer: Answer, report: Report) -> None:
        report.problem = self._describe(answer.reason)
        report.retry_after = min(max(answer.retry_after, 0), _MAX_RETRY_AFTER_SECONDS)
        failure = {
            "endpoint": self._address,
            "kind": answer.failure,
            "reason": answer.reason,
            "time": time.time(),
            "retry_after": report.retry_after,
        }
        with open_store(self._folder) as store:
            write_note(store, LAST_FAILURE, failure)

    def _describe(self, reason: str) -> str:
        return f"cannot send spans to {self._address}: {reason}."
