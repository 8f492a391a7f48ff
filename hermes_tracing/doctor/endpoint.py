"""Does the endpoint accept OTLP, and if not, is it one of the usual mix-ups?

Every probe is a request with no spans, and goes to the configured host and port only.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import urlsplit

from hermes_tracing.doctor.advice import destination, port_advice, why_no_endpoint
from hermes_tracing.doctor.finding import Finding, fault, ok, warning
from hermes_tracing.export.proxies import proxy_for
from hermes_tracing.export.transport import Answer, Outcome, open_transport
from hermes_tracing.settings import GRPC, HTTP, TRACES_PATH, Settings
from hermes_tracing.util.urls import printable

_LONGEST_PROBE_SECONDS = 10
_GUESS_SECONDS = 3
_CREDENTIALS = ("HTTP 401", "HTTP 403", "gRPC UNAUTHENTICATED", "gRPC PERMISSION_DENIED")
_TLS_FILES = ("certificate", "client_certificate", "client_key")


def check_endpoint(settings: Settings) -> Iterator[Finding]:
    if not settings.endpoint:
        yield ok("endpoint", f"Spans stay on this machine, because {why_no_endpoint(settings)}.")
        return
    for key in _TLS_FILES:
        path = getattr(settings, key)
        if path and settings.endpoint.lower().startswith("https:") and not os.access(path, os.R_OK):
            mend = f"Point tracing.{key} or OTEL_EXPORTER_OTLP_{key.upper()} at a PEM file."
            yield fault("endpoint", f"The {key.replace('_', ' ')} {path} cannot be read.", mend)
            return
    yield _probed(settings)
    if settings.sample_ratio < 1:
        message = f"The sampler sends {settings.sample_ratio * 100:g}% of the traces."
        yield ok("sampler", message, settings.sample_ratio)


def mend_for(reason: str, settings: Settings) -> str:
    """``reason`` is a transport's."""
    if reason.startswith(_CREDENTIALS):
        sent = f"Sent now: {', '.join(settings.headers)}." if settings.headers else "None is set."
        return f"Check the key in tracing.headers or OTEL_EXPORTER_OTLP_HEADERS. {sent}"
    if advice := port_advice(settings):
        return advice
    if "redirect" in reason:
        return "Redirects are not followed, since they would carry the headers along. Use the final address."
    if "TLS" in reason or "certificate" in reason:
        return (
            "For a private authority, set tracing.certificate. If the server asks for a client certificate, "
            "set tracing.client_certificate and tracing.client_key."
        )
    if reason.startswith(("HTTP 404", "HTTP 405", "gRPC UNIMPLEMENTED", "gRPC NOT_FOUND", "a web page")):
        path = f", whose path usually ends in {TRACES_PATH}" if settings.protocol == HTTP else ""
        return f"Set {settings.endpoint_source} to the address of an OTLP receiver for traces{path}."
    if reason.startswith(("HTTP", "gRPC RESOURCE_EXHAUSTED")):
        return "See the receiver's log. The spans are kept, and sent when it takes them."
    # Over gRPC, and under TLS 1.3, a refused certificate looks like any other failed connection.
    tls = " and the certificates" if (settings.endpoint or "").lower().startswith("https:") else ""
    return (
        f"Start the receiver (the bundled one: `docker compose up -d`), or check the address{tls}. "
        "The spans are kept until then."
    )


def _probed(settings: Settings) -> Finding:
    where = destination(settings)
    if proxy := proxy_for(settings):
        # Not parsed as a URL, since a password with a slash in it would pass for a path.
        where += f", through the proxy {proxy.partition('://')[2].rpartition('@')[2]},"
    answer = _ask(settings, _LONGEST_PROBE_SECONDS)
    if answer.outcome is Outcome.ACCEPTED:
        return ok("endpoint", f"{where} accepts OTLP.")
    mend = None if answer.reason.startswith(_CREDENTIALS) else _mix_up(settings)
    if answer.outcome is Outcome.BAD_BATCH and not mend:
        message = f"{where} answers, but turned down a request with no spans: {answer.reason}."
        return warning("endpoint", message, "Some receivers do. The command `export` tries real spans.")
    message = f"{where} does not accept OTLP: {answer.reason}."
    bypass = "Check the proxy, or add the host to no_proxy. " if proxy else ""
    return fault("endpoint", message, mend or bypass + mend_for(answer.reason, settings))


def _mix_up(settings: Settings) -> str | None:
    for guess, mend, changes_only_path in _guesses(settings):
        # Without credentials, since a guess may drop TLS. Being asked for them then shows that the
        # protocol is right, but says nothing about a path.
        answer = _ask(guess if changes_only_path else replace(guess, headers={}), _GUESS_SECONDS)
        asks_for_key = answer.reason.startswith(_CREDENTIALS) and not changes_only_path
        if answer.outcome is Outcome.ACCEPTED or asks_for_key:
            return mend
    return None


def _guesses(settings: Settings) -> Iterator[tuple[Settings, str, bool]]:
    source = settings.endpoint_source or ""
    full, bare = urlsplit(settings.endpoint or ""), urlsplit(printable(settings.endpoint or ""))
    if settings.protocol == HTTP:
        stem = full.path.rstrip("/")
        while stem.endswith(TRACES_PATH):
            stem = stem.removesuffix(TRACES_PATH)
        for path in dict.fromkeys((stem + TRACES_PATH, TRACES_PATH)):
            if path != full.path:
                right = bare._replace(path=path).geturl()
                if "TRACES" in source:
                    mend = f"{source} is used as it is, with no path added. Set it to {right}"
                else:
                    mend = (
                        f"{TRACES_PATH} is added for you. Set {source} to {right.removesuffix(TRACES_PATH)}"
                    )
                yield replace(settings, endpoint=full._replace(path=path).geturl()), mend, True

    other = GRPC if settings.protocol == HTTP else HTTP
    usual = 4318 if settings.protocol == HTTP else 4317
    mend = (
        f"This port speaks {other}. Set tracing.protocol (or OTEL_EXPORTER_OTLP_PROTOCOL) to {other}, "
        f"or use the receiver's {settings.protocol} port, usually {usual}."
    )
    yield replace(settings, protocol=other, endpoint=bare._replace(path=TRACES_PATH).geturl()), mend, False

    scheme = "https" if bare.scheme == "http" else "http"
    mend = f"This port {'wants' if scheme == 'https' else 'has no'} TLS. Begin {source} with {scheme}://"
    yield replace(settings, endpoint=bare._replace(scheme=scheme).geturl()), mend, False


def _ask(settings: Settings, seconds: float) -> Answer:
    return open_transport(replace(settings, timeout=min(settings.timeout, seconds))).send([])
