"""The forms that a setting's value may take."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from hermes_tracing.model.pricing import Price


class Format(NamedTuple):
    """A parser, which raises ValueError for a bad value, and a description of a good value."""

    parse: Callable[[Any], Any]
    description: str
    private: tuple[Any, str] | None = None
    """For a privacy setting, the value that replaces a malformed one, and what that means."""


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError
    return value.strip()


def _word(value: object) -> str:
    # YAML reads a bare `off` as false.
    return "off" if value is False else _text(value).lower()


def choice(*words: str) -> Format:
    return Format(lambda value: words[words.index(_word(value))], "one of " + ", ".join(words))


def _boolean(value: object) -> bool:
    return bool(("false", "true").index(str(value).strip().lower()))


def _capture(value: object) -> bool:
    modes = {"no_content": False, "event_only": False, "span_only": True, "span_and_event": True}
    return modes[_word(value)] if _word(value) in modes else _boolean(value)


def amount(accepts: Callable[[float], bool], description: str, scale: float = 1) -> Format:
    def parse(value: object) -> float:
        number = float(str(value))
        # The bound rejects infinity, and numbers that would overflow as nanoseconds or bytes.
        if not (abs(number) < 1e15 and accepts(number)):
            raise ValueError
        return number * scale

    return Format(parse, description)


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


def _targets(value: object) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, list):
        raise ValueError
    return tuple(map(choice("terminal", "execute_code", "mcp").parse, items))


def _attribute_names(value: object) -> frozenset[str]:
    """An empty item or a missing comma must not cost the other names their effect."""
    items = [item for item in value if item is not None] if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError
    return frozenset(re.findall(r"[^\s,;\[\]\"']+", " ".join(map(str, items)).lower()))


def _mapping(value: object) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise ValueError
    return value


def _price(given: object) -> Price:
    if not (isinstance(given, Mapping) and {"input", "output"} <= given.keys() <= set(Price._fields)):
        raise ValueError
    amounts = (given.get(kind, given["input"]) for kind in Price._fields)
    return Price._make(map(amount(lambda n: n >= 0, "").parse, amounts))


def _exports(value: object) -> bool:
    """Whether OTLP is among the exporters. Naming only others also means that it is not wanted."""
    exporters = {name.strip() for name in _word(value).split(",")}
    if "otlp" not in exporters and not exporters <= {"none", "console", "logging", "zipkin", "prometheus"}:
        raise ValueError
    return "otlp" in exporters


TEXT = Format(_text, "text")
BOOLEAN = Format(_boolean, "true or false")
COUNT = Format(_count, "a whole number")
DAYS = amount(lambda n: n > 0, "days, above 0")
RATIO = amount(lambda n: 0 <= n <= 1, "a number from 0 to 1")
FILE = Format(_file, "the path of a PEM file")
URL = Format(_url, "a URL such as http://127.0.0.1:4318")
JAEGER_URL = Format(_url, "a URL such as http://localhost:16686")
GRPC_ADDRESS = Format(_grpc_address, "a URL such as http://localhost:4317")
EXPORTER = Format(_exports, "otlp or none", (False, "nothing is sent"))
CAPTURE_MODE = Format(
    _capture,
    "one of NO_CONTENT, SPAN_ONLY, EVENT_ONLY, SPAN_AND_EVENT, true, false",
    (False, "no content is captured"),
)
TRAJECTORIES = choice("all", "existing", "off")._replace(private=("off", "no trajectory files are written"))
ATTRIBUTE_NAMES = Format(
    _attribute_names, "a list of attribute names", (frozenset("*"), "only the lineage attributes are sent")
)
TARGETS = Format(_targets, "a list of any of terminal, execute_code, mcp", ((), "the trace is not passed on"))
PAIRS = Format(_pairs, "a mapping, or text such as name=value,other=value")
HEADERS = Format(
    _headers, f"{PAIRS.description}, with values in plain ASCII text (in YAML, put numbers in quotes)"
)
PRICES = Format(_mapping, "a mapping from each model to its price")
PRICE = Format(
    _price,
    "a mapping with input and output, and optionally cache_read and cache_write, "
    "each a plain number of US dollars for a million tokens",
)
