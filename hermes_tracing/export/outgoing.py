"""Which of a stored span's attributes leave the machine, and how long they may be."""

import json
from contextlib import suppress

from hermes_tracing.config.settings import LINEAGE_ATTRIBUTES, Settings
from hermes_tracing.model import local_names, names
from hermes_tracing.model.spans import Span
from hermes_tracing.model.values import Attributes, fit_json
from hermes_tracing.quirks import quirks_of

_JSON_ATTRIBUTES = (
    names.SYSTEM_INSTRUCTIONS,
    names.INPUT_MESSAGES,
    names.OUTPUT_MESSAGES,
    names.TOOL_ARGUMENTS,
    names.TOOL_RESULT,
)


def outgoing_attributes(span: Span, settings: Settings) -> Attributes:
    attributes = {
        name: value
        for name, value in span.attributes.items()
        if not name.startswith(local_names.PREFIX) and name not in settings.drop_attributes
    }
    limit = settings.value_length_limit
    if limit is None or quirks_of(span.source.version).ignores_value_length_limit:
        return attributes
    return {name: _limited(name, value, limit) for name, value in attributes.items()}


def _limited(name: str, value: object, limit: int) -> object:
    """The specification counts characters. We count bytes, which satisfies it and the back ends that do."""
    if isinstance(value, list):
        return [_limited(name, item, limit) for item in value]
    if not isinstance(value, str) or name in LINEAGE_ATTRIBUTES or len(value.encode()) <= limit:
        return value
    if name in _JSON_ATTRIBUTES:
        with suppress(ValueError, RecursionError):
            if isinstance(parsed := json.loads(value), list | dict):
                return fit_json(parsed, limit)
    return value.encode()[:limit].decode(errors="ignore")
