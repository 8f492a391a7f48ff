"""OTLP over HTTP: one POST for each batch.

The SDK's exporter is not used, because it reports 400, 413 and 503 alike, treats a redirect or a partial
success as success, and retries by itself.
"""

import gzip
import threading
from collections.abc import Sequence
from contextlib import suppress

import requests
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from hermes_tracing.export.proxies import proxy_for
from hermes_tracing.export.sdk_spans import encode
from hermes_tracing.export.transport import Answer, Failure
from hermes_tracing.model.spans import Span
from hermes_tracing.settings import Settings
from hermes_tracing.util.guard import guard
from hermes_tracing.version import __version__

_MAX_ABANDONED_ATTEMPTS = 8
_MAX_REPLY_BYTES = 65_536
_FAILURES = {
    **dict.fromkeys(range(300, 400), Failure.REDIRECT),
    **dict.fromkeys((400, 413, 422), Failure.BAD_BATCH),
    **dict.fromkeys((401, 403), Failure.UNAUTHORIZED),
    **dict.fromkeys((404, 405), Failure.NOT_OTLP),
}


class HttpTransport:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._timed_out = Answer(Failure.UNREACHABLE, f"no answer within {settings.timeout:g} s")
        self._abandoned: list[threading.Thread] = []
        self._session = requests.Session()
        # This process's environment may belong to another profile, so only the settings count.
        self._session.trust_env = False

    def send(self, spans: Sequence[Span]) -> Answer:
        self._abandoned = [thread for thread in self._abandoned if thread.is_alive()]
        if len(self._abandoned) >= _MAX_ABANDONED_ATTEMPTS:
            return self._timed_out
        answer = Answer(Failure.BAD_BATCH, "the batch cannot be encoded")

        def attempt() -> None:
            nonlocal answer
            with guard:
                body = encode(spans).SerializeToString()
                answer = Answer(Failure.UNREACHABLE, "the request failed")
                answer = self._post(body)

        # A socket's timeout restarts with every byte received, so a very slow reply could last forever.
        # Waiting for a thread puts a limit on the whole request.
        thread = threading.Thread(target=attempt, name="hermes-tracing", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # Python starts no threads at exit, where the wait is limited anyway
            attempt()
            return answer
        thread.join(self._settings.timeout)
        if thread.is_alive():
            self._abandoned.append(thread)
            return self._timed_out
        return answer

    def _post(self, body: bytes) -> Answer:
        settings = self._settings
        headers = {
            "user-agent": f"hermes-tracing/{__version__}",
            **settings.headers,
            "content-type": "application/x-protobuf",
        }
        if settings.compression == "gzip":
            headers["content-encoding"] = "gzip"
            body = gzip.compress(body)
        variables = settings.network_variables
        bundle = variables.get("REQUESTS_CA_BUNDLE") or variables.get("CURL_CA_BUNDLE")
        client, key = settings.client_certificate, settings.client_key
        try:
            with self._session.post(
                settings.endpoint or "",
                data=body,
                headers=headers,
                # Stops requests from replacing a configured header with the URL's user and password.
                auth=(lambda request: request) if "authorization" in headers else None,
                proxies={"all": proxy} if (proxy := proxy_for(settings)) else {},
                timeout=settings.timeout,
                verify=settings.certificate or bundle or True,
                cert=(client, key) if client and key else client,
                allow_redirects=False,
                stream=True,
            ) as response:
                return _read(response)
        except requests.exceptions.SSLError:
            return Answer(Failure.TLS, "the TLS handshake failed")
        except requests.Timeout:
            return self._timed_out
        except (requests.RequestException, ValueError):  # a malformed proxy raises ValueError
            return Answer(Failure.UNREACHABLE, "the connection failed")
        except OSError:
            return Answer(Failure.TLS, "a certificate or key file cannot be read")


def _read(response: requests.Response) -> Answer:
    status = response.status_code
    if not 200 <= status < 300:
        failure = _FAILURES.get(status, Failure.RECEIVER_ERROR)
        delay = 0.0
        if status in (408, 429) or status >= 500:
            with suppress(InvalidHeader, ValueError, OverflowError):
                delay = Retry().parse_retry_after(response.headers.get("retry-after", ""))
        return Answer(
            failure, f"HTTP {status}{' (a redirect)' if failure is Failure.REDIRECT else ''}", delay
        )
    if "html" in response.headers.get("content-type", ""):
        # Jaeger's UI and login pages answer 200 to anything.
        return Answer(Failure.NOT_OTLP, "a web page answered, not an OTLP receiver")
    body = b""
    for chunk in response.iter_content(_MAX_REPLY_BYTES):
        body += chunk
        if len(body) >= _MAX_REPLY_BYTES:
            break
    try:
        return Answer(rejected=ExportTraceServiceResponse.FromString(body).partial_success.rejected_spans)
    except DecodeError:
        return Answer()
