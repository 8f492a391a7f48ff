"""OTLP/HTTP through the official exporter.

The exporter answers alike for 400, 413 and 503, takes a redirect or a partial success for success, and
retries by itself. So we lend it a session that makes one attempt and keeps the real answer.
"""

import inspect
import logging
import threading
import time
from collections.abc import Sequence
from email.utils import parsedate_to_datetime
from typing import Any

import requests
from google.protobuf.message import DecodeError
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from hermes_tracing.export.proxies import proxy_for
from hermes_tracing.export.sdk_spans import to_sdk
from hermes_tracing.export.transport import Answer, Outcome
from hermes_tracing.model.spans import Span
from hermes_tracing.settings import Settings
from hermes_tracing.util.guard import guard
from hermes_tracing.version import __version__

_MAX_ABANDONED_ATTEMPTS = 8
_MAX_REPLY_BYTES = 65_536
_PROTOBUF = "application/x-protobuf"

# A new exporter parses the headers' variable, and logs whatever it dislikes there, keys included.
_this_thread = threading.local()
logging.getLogger("opentelemetry.util.re").addFilter(lambda _: not getattr(_this_thread, "is_muted", False))


def _new_exporter(settings: Settings, session: requests.Session) -> OTLPSpanExporter:
    # Newer exporters can report on themselves, and would load the host's global provider to do so.
    has_metrics = "meter_provider" in inspect.signature(OTLPSpanExporter).parameters
    unmetered: dict[str, Any] = {"meter_provider": NoOpMeterProvider()} if has_metrics else {}
    _this_thread.is_muted = True
    try:
        return OTLPSpanExporter(
            endpoint=settings.endpoint,
            timeout=settings.timeout,
            compression=Compression(settings.compression),
            session=session,
            **unmetered,
        )
    finally:
        _this_thread.is_muted = False


class HttpTransport:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._abandoned: list[threading.Thread] = []
        self._connect()

    def _connect(self) -> None:
        self._session = _OneAttempt(self._settings)
        self._exporter = _new_exporter(self._settings, self._session)

    def send(self, spans: Sequence[Span]) -> Answer:
        timed_out = Answer(Outcome.UNAVAILABLE, f"no answer within {self._settings.timeout:g} s")
        self._abandoned = [thread for thread in self._abandoned if thread.is_alive()]
        if len(self._abandoned) >= _MAX_ABANDONED_ATTEMPTS:
            return timed_out
        # Stands if the exporter cannot encode the batch, and so never asks the session.
        self._session.answer = Answer(Outcome.BAD_BATCH, "the batch cannot be encoded")
        # A socket's timeout restarts with every byte, so only another thread can bound a dripping reply.
        attempt = threading.Thread(target=self._export, args=(spans,), name="hermes-tracing", daemon=True)
        try:
            attempt.start()
        except RuntimeError:  # no new threads at exit, where the wait is bounded anyway
            self._export(spans)
            return self._session.answer
        attempt.join(self._settings.timeout)
        if attempt.is_alive():
            self._abandoned.append(attempt)
            self._connect()
            return timed_out
        return self._session.answer

    def _export(self, spans: Sequence[Span]) -> None:
        exporter = self._exporter
        with guard:
            exporter.export(to_sdk(spans))


class _OneAttempt(requests.Session):
    answer: Answer

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.trust_env = False
        self.proxies = {"all": proxy} if (proxy := proxy_for(settings)) else {}
        self._settings = settings

    def request(self, method: Any, url: Any, *_: Any, data: Any = None, **__: Any) -> requests.Response:
        self.answer = Answer(Outcome.UNAVAILABLE, "the request failed")
        self.answer = self._post(url, data)
        # Whatever happened, the exporter must neither retry nor log: both are the sender's business.
        satisfied = requests.Response()
        satisfied.status_code = 200
        satisfied._content = b""
        return satisfied

    def _post(self, url: str, body: bytes) -> Answer:
        settings = self._settings
        # The exporter adds headers from this process's environment, which may be another profile's.
        self.headers.clear()
        headers = {
            "user-agent": f"hermes-tracing/{__version__}",
            **settings.headers,
            "content-type": _PROTOBUF,
        }
        if settings.compression == "gzip":
            headers["content-encoding"] = "gzip"
        variables = settings.network_variables
        bundle = variables.get("REQUESTS_CA_BUNDLE") or variables.get("CURL_CA_BUNDLE")
        client, key = settings.client_certificate, settings.client_key
        try:
            with super().request(
                "POST",
                url,
                data=body,
                headers=headers,
                # Stops requests from replacing a configured header with the URL's user and password.
                auth=(lambda request: request) if "authorization" in headers else None,
                timeout=settings.timeout,
                verify=settings.certificate or bundle or True,
                cert=(client, key) if client and key else client,
                allow_redirects=False,
                stream=True,
            ) as response:
                return _read(response)
        except requests.exceptions.SSLError:
            return Answer(Outcome.MISDIRECTED, "the TLS handshake failed")
        except requests.Timeout:
            return Answer(Outcome.UNAVAILABLE, f"no answer within {settings.timeout:g} s")
        except (requests.RequestException, ValueError):  # the latter for a malformed proxy
            return Answer(Outcome.UNAVAILABLE, "the connection failed")
        except OSError:
            return Answer(Outcome.MISDIRECTED, "a certificate or key file cannot be read")


def _read(response: requests.Response) -> Answer:
    status = response.status_code
    reason = f"HTTP {status}"
    if status in (400, 413, 422):
        return Answer(Outcome.BAD_BATCH, reason)
    if status in (408, 429) or status >= 500:
        return Answer(Outcome.UNAVAILABLE, reason, _retry_after(response.headers.get("retry-after", "")))
    if not 200 <= status < 300:
        return Answer(Outcome.MISDIRECTED, reason + (" (a redirect)" if 300 <= status < 400 else ""))
    content_type = response.headers.get("content-type", "")
    if "html" in content_type:
        # Jaeger's UI and login pages answer 200 to anything.
        return Answer(Outcome.MISDIRECTED, "a web page answered, not an OTLP receiver")
    body = b""
    for chunk in response.iter_content(_MAX_REPLY_BYTES):
        body += chunk
        if len(body) >= _MAX_REPLY_BYTES:
            break
    try:
        rejected = ExportTraceServiceResponse.FromString(body).partial_success.rejected_spans
    except DecodeError:
        rejected = 0
    return Answer(Outcome.ACCEPTED, rejected=rejected)


def _retry_after(header: str) -> float:
    try:
        return float(int(header))
    except (ValueError, OverflowError):
        try:
            return parsedate_to_datetime(header).timestamp() - time.time()
        except (ValueError, OverflowError):
            return 0
