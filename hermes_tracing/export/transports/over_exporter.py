"""Send through an OpenTelemetry ``SpanExporter`` that the program has given us."""

from collections.abc import Sequence

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from hermes_tracing.export.transports.answers import Answer, Failure


class ExporterTransport:
    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def send(self, spans: Sequence[ReadableSpan]) -> Answer:
        """An exporter does not say why it failed, so every failure counts as one that may pass."""
        try:
            result = self._exporter.export(spans)
        except Exception as error:
            return Answer(Failure.RECEIVER_ERROR, f"the exporter raised {type(error).__name__}")
        if result is SpanExportResult.SUCCESS:
            return Answer()
        return Answer(Failure.RECEIVER_ERROR, "the exporter reported a failure")
