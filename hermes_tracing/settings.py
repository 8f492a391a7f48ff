"""Settings from a ``tracing:`` section and the standard ``OTEL_*`` variables, which win.

A value that cannot be used is ignored, and listed in ``Settings.problems``. The messages never quote a
value, because it may be a misplaced secret. Where the Python SDK differs from the specification, the
variables follow the specification: https://opentelemetry.io/docs/specs/otel/protocol/exporter/
"""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import unquote, urlsplit, urlunsplit

from hermes_tracing.model import names
from hermes_tracing.model.spend import Spend
from hermes_tracing.model.values import Attributes, clean_text
from hermes_tracing.util.urls import printable

TRACES_PATH = "/v1/traces"
METRICS_PATH = "/v1/metrics"
ENDPOINT_KEY = "tracing.endpoint"
ATTRIBUTE_LIMIT = "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
# Without these, a back end cannot tell which agent started which.
LINEAGE_ATTRIBUTES = (
    names.SESSION_ID,
    names.SESSION_TYPE,
    names.PARENT_ID,
    names.PREVIOUS_ID,
    names.ROOT_ID,
    names.ORIGIN,
)
HTTP = "http/protobuf"
GRPC = "grpc"
REFERENCE = re.compile(r"\$\{([^}]+)}")

_LONGEST_TIMEOUT_SECONDS = 3600


class ProblemSource(Enum):
    CONFIG = auto()
    VARIABLE = auto()


class Problem(str):
    """A message about an ignored setting, which also records where the user has to correct it."""

    source: ProblemSource

    def __new__(cls, message: str, source: ProblemSource = ProblemSource.CONFIG) -> Self:
        problem = super().__new__(cls, message)
        problem.source = source
        return problem


class Price(NamedTuple):
    """US dollars for a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    def cost_of(self, spend: Spend) -> float:
        fresh = max(0, spend.input_tokens - spend.cache_read_tokens - spend.cache_write_tokens)
        counts = (fresh, spend.output_tokens, spend.cache_read_tokens, spend.cache_write_tokens)
        return sum(count * price for count, price in zip(counts, self, strict=True)) / 1e6


class Metrics(NamedTuple):
    connection: "Settings"
    """Has only the endpoint for metrics and the ways to reach it, which may differ from those for spans."""
    is_delta: bool = False
    interval: float = 60.0


# No repr, because the endpoint and the headers may hold secrets.
@dataclass(frozen=True, repr=False)
class Settings:
    endpoint: str | None = None
    """The complete URL that spans are sent to."""
    endpoint_source: str | None = None
    """The key or variable that set the endpoint, or that switched sending off."""
    protocol: str = HTTP
    headers: Mapping[str, str] = field(default_factory=dict)
    certificate: str | None = None
    client_certificate: str | None = None
    client_key: str | None = None
    network_variables: Mapping[str, str] = field(default_factory=dict)
    """The home's proxy and CA bundle variables. Libraries would read the process's, which may differ."""
    compression: str = "none"
    timeout: float = 10.0
    service_name: str = "hermes-agent"
    resource_attributes: Attributes = field(default_factory=dict)
    sample_ratio: float = 1.0
    drop_attributes: frozenset[str] = frozenset()
    value_length_limit: int | None = None
    jaeger_url: str = "http://localhost:16686"
    trajectories: str = "all"
    capture_content: bool = False
    retention_days: float = 30
    max_size_mb: float = 1000
    trajectory_days: float | None = None
    share_context: bool = False
    propagate: tuple[str, ...] = ("terminal", "execute_code")
    capture_people: bool = False
    prices: Mapping[str, Price] = field(default_factory=dict)
    metrics: Metrics | None = None
    """``None`` unless metrics are switched on and have an endpoint."""
    spans_disabled: bool = False
    problems: tuple[Problem, ...] = ()

    def trace_url(self, trace_id: str) -> str:
        return f"{printable(self.jaeger_url).rstrip('/')}/trace/{trace_id}"


class _Format(NamedTuple):
    """A parser, which raises ValueError for a bad value, and a description of a good value."""

    parse: Callable[[Any], Any]
    description: str


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError
    return value.strip()


def _word(value: object) -> str:
    # YAML reads a bare `off` as false.
    return "off" if value is False else _text(value).lower()


def _choice(*words: str) -> _Format:
    return _Format(lambda value: words[words.index(_word(value))], "one of " + ", ".join(words))


def _boolean(value: object) -> bool:
    return bool(("false", "true").index(str(value).strip().lower()))


def _capture(value: object) -> bool:
    modes = {"no_content": False, "event_only": False, "span_only": True, "span_and_event": True}
    return modes[_word(value)] if _word(value) in modes else _boolean(value)


def _number(accepts: Callable[[float], bool], description: str, scale: float = 1) -> _Format:
    def parse(value: object) -> float:
        number = float(str(value))
        # The bound rejects infinity, and numbers that would overflow as nanoseconds or bytes.
        if not (abs(number) < 1e15 and accepts(number)):
            raise ValueError
        return number * scale

    return _Format(parse, description)


def _count(value: object) -> int:
    if (count := int(_text(value))) < 0:
        raise ValueError
    return count


def _address(value: object) -> str:
    text = _text(value)
    parts = urlsplit(text if "://" in text else f"http://{text}")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError
    if not text.isprintable() or " " in text or "${" in text:
        raise ValueError
    parts.hostname.encode("idna")  # raises for an empty or overlong label
    return text


def _grpc_address(value: object) -> str:
    return _address(_text(value).removeprefix("dns:///"))


def _url(value: object) -> str:
    if "://" not in _address(value):
        raise ValueError
    return _text(value)


def _pairs(value: object) -> dict[str, Any]:
    if isinstance(value, str):
        items = [item.split("=", 1) for item in value.split(",") if item.strip()]
        value = {unquote(key.strip()): unquote(text.strip()) for key, text in items}
    if not isinstance(value, Mapping):
        raise ValueError
    if not all(key and isinstance(item, str | int | float) for key, item in value.items()):
        raise ValueError
    return {str(key): item for key, item in value.items()}


def _headers(value: object) -> dict[str, str]:
    pairs = _pairs(value)
    # Accept only text: YAML has already turned an unquoted 0123 into 83, and `on` into True.
    if not all(isinstance(item, str) for item in pairs.values()):
        raise ValueError
    headers = {key.lower(): item.strip() for key, item in pairs.items()}
    for key, item in headers.items():
        if not re.fullmatch(r"[a-z0-9_.-]+", key) or not (item.isascii() and item.isprintable()):
            raise ValueError
    return headers


def _file(value: object) -> str:
    if not _text(value).isprintable():  # most likely the PEM text itself
        raise ValueError
    return os.path.expanduser(_text(value))


def _list(value: object) -> list[str]:
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, list):
        raise ValueError
    return list(map(_text, items))


def _targets(value: object) -> tuple[str, ...]:
    return tuple(map(_choice("terminal", "execute_code", "mcp").parse, _list(value)))


def _prices(value: object) -> dict[str, Price]:
    if not isinstance(value, Mapping):
        raise ValueError
    prices = {}
    for model, given in value.items():
        if not (isinstance(given, Mapping) and {"input", "output"} <= given.keys() <= set(Price._fields)):
            raise ValueError
        amounts = (given.get(kind, given["input"]) for kind in Price._fields)
        prices[clean_text(str(model))] = Price._make(map(_number(lambda n: n >= 0, "").parse, amounts))
    return prices


def _exports(value: object) -> bool:
    """Whether OTLP is among the exporters. Naming only others also means that it is not wanted."""
    exporters = {name.strip() for name in _word(value).split(",")}
    if "otlp" not in exporters and not exporters <= {"none", "console", "logging", "zipkin", "prometheus"}:
        raise ValueError
    return "otlp" in exporters


_BOOLEAN = _Format(_boolean, "true or false")
_EXPORTER = _Format(_exports, "otlp or none")
_COUNT = _Format(_count, "a whole number")
_FILE = _Format(_file, "the path of a PEM file")
_URL = _Format(_url, "a URL such as http://localhost:4318")
_GRPC_ADDRESS = _Format(_grpc_address, "a URL such as http://localhost:4317")
_PAIRS = "a mapping, or text such as name=value,other=value"
_HEADERS = _Format(_headers, f"{_PAIRS}, with values in plain ASCII text (in YAML, put numbers in quotes)")
_PRICES = (
    "a mapping from each model to its input and output, and optionally its cache_read and cache_write, "
    "each a plain number of US dollars for a million tokens"
)
_SAMPLERS = [
    prefix + name for prefix in ("", "parentbased_") for name in ("always_on", "always_off", "traceidratio")
]


class _Reader:
    def __init__(self, section: Mapping[Any, Any], environ: Mapping[str, str]) -> None:
        self._section = section
        self._environ = environ
        self.signal = "TRACES"
        """Whose own variables override the general ones."""
        self.known: set[str] = set()
        self.problems: list[Problem] = []

    def report(self, message: str, source: ProblemSource = ProblemSource.CONFIG) -> None:
        self.problems.append(Problem(message, source))

    def key(self, key: str, value_format: _Format) -> Any:
        self.known.add(key)
        value = self._section.get(key)
        texts = value.values() if isinstance(value, Mapping) else [value]
        for text in texts:
            if isinstance(text, str) and (unset := REFERENCE.search(text)):
                self.report(f"tracing.{key} is ignored: it uses {unset[0]}, which is not set.")
                return None
        return self._parse(f"tracing.{key}", value, value_format, ProblemSource.CONFIG)

    def variable(self, name: str, value_format: _Format) -> Any:
        return self._parse(name, self._environ.get(name), value_format, ProblemSource.VARIABLE)

    def otlp(self, suffix: str, value_format: _Format) -> Any:
        general = self.variable(f"OTEL_EXPORTER_OTLP_{suffix}", value_format)
        return _first(self.variable(f"OTEL_EXPORTER_OTLP_{self.signal}_{suffix}", value_format), general)

    def either(self, key: str, value_format: _Format, variable: str | None = None) -> Any:
        override = self.variable(variable, value_format) if variable else self.otlp(key.upper(), value_format)
        return _first(override, self.key(key, value_format))

    def file(self, key: str, folder: Path) -> Any:
        override, configured = self.otlp(key.upper(), _FILE), self.key(key, _FILE)
        return override or (configured and str(folder / configured))

    def _parse(self, name: str, value: object, value_format: _Format, source: ProblemSource) -> Any:
        if value is None or (isinstance(value, str) and not value.strip()):
            return None
        try:
            return value_format.parse(value)
        except ValueError:
            self.report(f"{name} is ignored: it must be {value_format.description}.", source)
            return None


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def read_settings(section: object, environ: Mapping[str, str], folder: Path = Path()) -> Settings:
    """Relative paths in the section start from ``folder``."""
    read = _Reader(section if isinstance(section, Mapping) else {}, environ)
    if section is not None and not isinstance(section, Mapping):
        read.report("tracing is ignored: it must be a section of `name: value` lines.")

    resource = read.key("resource_attributes", _Format(_pairs, _PAIRS)) or {}
    resource_override = read.variable("OTEL_RESOURCE_ATTRIBUTES", _Format(_pairs, _PAIRS)) or {}
    network = {
        name: value for name, value in environ.items() if name.lower().endswith(("_proxy", "_ca_bundle"))
    }
    values = _connection(read, folder, network) | {
        "service_name": _first(
            read.variable("OTEL_SERVICE_NAME", _Format(_text, "text")),
            resource_override.get("service.name"),
            read.key("service_name", _Format(_text, "text")),
            resource.get("service.name"),
        ),
        "resource_attributes": resource | resource_override,
        "sample_ratio": _sample_ratio(read),
        "drop_attributes": _drop_attributes(read),
        "value_length_limit": _first(
            read.variable("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", _COUNT),
            read.variable("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", _COUNT),
        ),
        "jaeger_url": read.key("jaeger_url", _Format(_url, "a URL such as http://localhost:16686")),
        "trajectories": read.key("trajectories", _choice("all", "existing", "off")),
        "capture_content": _first(
            read.variable(
                "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT",
                _Format(_capture, "one of NO_CONTENT, SPAN_ONLY, EVENT_ONLY, SPAN_AND_EVENT, true, false"),
            ),
            read.key("capture_content", _BOOLEAN),
        ),
        "retention_days": read.key("retention_days", _number(lambda n: n > 0, "days, above 0")),
        "max_size_mb": read.key("max_size_mb", _number(lambda n: n >= 1, "megabytes, at least 1")),
        "trajectory_days": read.key("trajectory_days", _number(lambda n: n > 0, "days, above 0")),
        "share_context": read.key("share_context", _BOOLEAN),
        "propagate": read.key("propagate", _Format(_targets, "a list of any of terminal, execute_code, mcp")),
        "capture_people": read.key("capture_people", _BOOLEAN),
        "prices": read.key("prices", _Format(_prices, _PRICES)),
        "spans_disabled": read.variable("OTEL_SDK_DISABLED", _BOOLEAN),
    }
    read.variable(ATTRIBUTE_LIMIT, _COUNT)
    if read.variable("OTEL_CONFIG_FILE", _Format(_text, "text")):
        message = "OTEL_CONFIG_FILE is ignored: only config.yaml and the other variables are read."
        read.report(message, ProblemSource.VARIABLE)
    values["metrics"] = _metrics(read, folder, network)
    if isinstance(section, Mapping):
        read.problems += [Problem(_unknown(str(key), read.known)) for key in section if key not in read.known]
    # The general settings are read once for each signal.
    return Settings(**_given(values), problems=tuple(dict.fromkeys(read.problems)))


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _connection(read: _Reader, folder: Path, network: Mapping[str, str]) -> dict[str, Any]:
    protocol = read.either("protocol", _choice(HTTP, GRPC)) or HTTP
    endpoint, endpoint_source = _endpoint(read, protocol)
    values = {
        "protocol": protocol,
        "endpoint": endpoint,
        "endpoint_source": endpoint_source,
        "headers": read.either("headers", _HEADERS),
        "certificate": read.file("certificate", folder),
        "client_certificate": read.file("client_certificate", folder),
        "client_key": read.file("client_key", folder),
        "network_variables": network,
        "compression": read.either("compression", _choice("none", "gzip")),
        "timeout": _timeout(read),
    }
    if values["client_key"] and not values["client_certificate"]:
        read.report("tracing.client_key is ignored: it needs tracing.client_certificate too.")
        values["client_key"] = None
    return values


def _metrics(read: _Reader, folder: Path, network: Mapping[str, str]) -> Metrics | None:
    configured = read.key("metrics", _BOOLEAN)
    if not _first(read.variable("OTEL_METRICS_EXPORTER", _EXPORTER), configured):
        return None
    read.signal = "METRICS"
    connection = Settings(**_given(_connection(read, folder, network)))
    # The specification's `lowmemory` also means deltas for counters and histograms.
    temporality = read.variable(
        "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", _choice("cumulative", "delta", "lowmemory")
    )
    interval = read.variable(
        "OTEL_METRIC_EXPORT_INTERVAL", _number(lambda n: 0 < n < 1e9, "milliseconds, such as 60000", 0.001)
    )
    if not connection.endpoint:
        if configured:
            read.report("tracing.metrics is ignored: it needs tracing.endpoint too.")
        return None
    return Metrics(connection, temporality not in (None, "cumulative"), **_given({"interval": interval}))


def _drop_attributes(read: _Reader) -> frozenset[str]:
    listed = frozenset(read.key("drop_attributes", _Format(_list, "a list of attribute names")) or ())
    for name in sorted(listed.intersection(LINEAGE_ATTRIBUTES)):
        read.report(f"{name} in tracing.drop_attributes is ignored: the lineage is always sent.")
    if any("*" in name for name in listed):
        read.report("A name with * in tracing.drop_attributes is ignored: list each attribute in full.")
    return listed.difference(LINEAGE_ATTRIBUTES)


def _timeout(read: _Reader) -> float | None:
    seconds = _first(
        read.otlp("TIMEOUT", _number(lambda n: n >= 0, "milliseconds, such as 10000", 0.001)),
        read.key("timeout", _number(lambda n: n >= 0, "seconds, such as 10")),
    )
    # The specification says that zero means no limit. We cap it, because a request holds the sender's lock.
    return None if seconds is None else min(seconds or _LONGEST_TIMEOUT_SECONDS, _LONGEST_TIMEOUT_SECONDS)


def _endpoint(read: _Reader, protocol: str) -> tuple[str | None, str | None]:
    """The complete URL, and the name of the key or variable that it came from."""
    value_format = _GRPC_ADDRESS if protocol == GRPC else _URL
    own_variable, switch = f"OTEL_EXPORTER_OTLP_{read.signal}_ENDPOINT", f"OTEL_{read.signal}_EXPORTER"
    exact = read.variable(own_variable, value_format)
    base = read.variable("OTEL_EXPORTER_OTLP_ENDPOINT", value_format)
    configured = read.key("endpoint", value_format)
    insecure = read.otlp("INSECURE", _BOOLEAN)
    if read.variable(switch, _EXPORTER) is False:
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


def _sample_ratio(read: _Reader) -> float:
    sampler = read.either("sampler", _choice(*_SAMPLERS), "OTEL_TRACES_SAMPLER")
    ratio_format = _number(lambda n: 0 <= n <= 1, "a number from 0 to 1")
    override = read.variable("OTEL_TRACES_SAMPLER_ARG", ratio_format)
    ratio = _first(override, read.key("sampler_arg", ratio_format))
    if sampler is None:
        if ratio is not None:
            read.report(
                "tracing.sampler_arg (or OTEL_TRACES_SAMPLER_ARG) is ignored: "
                "it needs the sampler traceidratio.",
                ProblemSource.CONFIG if override is None else ProblemSource.VARIABLE,
            )
        return 1.0
    if sampler.endswith("traceidratio"):
        return float(_first(ratio, 1))
    return 0.0 if sampler.endswith("always_off") else 1.0


def _unknown(key: str, known: set[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(key.lower(), known, n=1)
    hint = f"Did you mean tracing.{close[0]}?" if close else f"The settings are {', '.join(sorted(known))}."
    return f"tracing.{key[:60]} is not a setting. {hint}"
