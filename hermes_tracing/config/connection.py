"""Where spans or metrics are sent, and how.

Where the Python SDK differs from the specification, the variables follow the specification:
https://opentelemetry.io/docs/specs/otel/protocol/exporter/
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from hermes_tracing.config import formats
from hermes_tracing.config.formats import Format, amount, choice
from hermes_tracing.config.table import Key, OtlpVariable, ProblemSource, SettingsReader, setting

TRACES_PATH = "/v1/traces"
METRICS_PATH = "/v1/metrics"
ENDPOINT_KEY = "tracing.endpoint"
HTTP = "http/protobuf"
GRPC = "grpc"

_LONGEST_TIMEOUT_SECONDS = 3600
_MILLISECONDS = amount(lambda n: n >= 0, "milliseconds, such as 10000", 0.001)
_SECONDS = amount(lambda n: n >= 0, "seconds, such as 10")


def _otlp_setting(default: Any, value_format: Format) -> Any:
    return setting(default, OtlpVariable(value_format), Key(value_format))


# No repr, because the endpoint and the headers may hold secrets.
@dataclass(frozen=True, repr=False)
class Connection:
    endpoint: str | None = None
    """The complete URL."""
    endpoint_source: str | None = None
    """The key or variable that set the endpoint, or that switched sending off."""
    protocol: str = _otlp_setting(HTTP, choice(HTTP, GRPC))
    headers: Mapping[str, str] = _otlp_setting({}, formats.HEADERS)
    certificate: str | None = _otlp_setting(None, formats.FILE)
    client_certificate: str | None = _otlp_setting(None, formats.FILE)
    client_key: str | None = _otlp_setting(None, formats.FILE)
    compression: str = _otlp_setting("none", choice("none", "gzip"))
    timeout: float = setting(10.0, OtlpVariable(_MILLISECONDS), Key(_SECONDS))
    network_variables: Mapping[str, str] = field(default_factory=dict)
    """The home's proxy and CA bundle variables. Libraries would read the process's, which may differ."""


def read_connection(read: SettingsReader) -> dict[str, Any]:
    """The fields of ``Connection`` for the reader's signal."""
    values = read.table(Connection)
    values["endpoint"], values["endpoint_source"] = _endpoint(read, values.get("protocol", HTTP))
    values["network_variables"] = {
        name: value for name, value in read.environ.items() if name.lower().endswith(("_proxy", "_ca_bundle"))
    }
    if "client_key" in values and "client_certificate" not in values:
        read.report("tracing.client_key is ignored: it needs tracing.client_certificate too.")
        values["client_key"] = None
    # The specification says that zero means no limit. We cap it, because a request holds the sender's lock.
    if not 0 < values.get("timeout", Connection.timeout) < _LONGEST_TIMEOUT_SECONDS:
        values["timeout"] = _LONGEST_TIMEOUT_SECONDS
    return values


def _endpoint(read: SettingsReader, protocol: str) -> tuple[str | None, str | None]:
    """The complete URL, and the name of the key or variable that it came from."""
    value_format = formats.GRPC_ADDRESS if protocol == GRPC else formats.URL
    own_variable, switch = f"OTEL_EXPORTER_OTLP_{read.signal}_ENDPOINT", f"OTEL_{read.signal}_EXPORTER"
    exact = read.variable(own_variable, value_format)
    base = read.variable("OTEL_EXPORTER_OTLP_ENDPOINT", value_format)
    configured = read.key("endpoint", value_format)
    insecure = read.value("insecure", OtlpVariable(formats.BOOLEAN))
    if read.variable(switch, formats.EXPORTER) is False:
        return None, switch
    endpoint: str | None = exact or base or configured
    if endpoint is None:
        return None, None
    source = own_variable if exact else "OTEL_EXPORTER_OTLP_ENDPOINT" if base else ENDPOINT_KEY
    if protocol == GRPC:
        url = endpoint if "://" in endpoint else f"{'http' if insecure else 'https'}://{endpoint}"
        if "@" in urlsplit(url).netloc:
            read.report(
                f"The user and password in {source} are ignored: gRPC takes them as an authorization header.",
                ProblemSource.VARIABLE if exact or base else ProblemSource.CONFIG,
            )
        return url, source
    parts = urlsplit(endpoint)
    path = parts.path.rstrip("/")
    if exact:
        path = parts.path or "/"
    else:
        # The specification always appends the path to the general variable. Our key works either way.
        stem = path if base else path.removesuffix(TRACES_PATH)
        path = stem + (TRACES_PATH if read.signal == "TRACES" else METRICS_PATH)
    return urlunsplit(parts._replace(path=path)), source
