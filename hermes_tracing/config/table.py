"""Declare settings as the fields of a dataclass, and read them from a ``tracing:`` section and the variables.

A variable wins over a key. A value that cannot be used is ignored, and listed as a problem. A privacy
setting then takes its most private value. The messages never quote a value, which may be a misplaced secret.
"""

import re
from collections.abc import Mapping
from dataclasses import field, fields
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, Self

from hermes_tracing.config.formats import FILE, PRICES, Format

REFERENCE = re.compile(r"\$\{([^}]+)}")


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


class Key(NamedTuple):
    """The key in the ``tracing:`` section that has the setting's name."""

    format: Format


class Variable(NamedTuple):
    name: str
    format: Format


class OtlpVariable(NamedTuple):
    """``OTEL_EXPORTER_OTLP_<SIGNAL>_<SETTING>``, or else the same without the signal."""

    format: Format


Place = Key | Variable | OtlpVariable


def setting(default: Any, *places: Place) -> Any:
    """A field that takes its value from the first of these places that has one."""
    if isinstance(default, dict):
        return field(default_factory=dict, metadata={"places": places})
    return field(default=default, metadata={"places": places})


class SettingsReader:
    def __init__(self, section: Mapping[Any, Any], environ: Mapping[str, str], folder: Path) -> None:
        self._section = section
        self._folder = folder
        self.environ = environ
        self.signal = "TRACES"
        """Whose own variables override the general ones."""
        self.known: set[str] = set()
        self.problems: list[Problem] = []

    def quiet(self) -> "SettingsReader":
        """A reader of the same settings whose problems are not reported."""
        return SettingsReader(self._section, self.environ, self._folder)

    def table(self, settings: Any) -> dict[str, Any]:
        """The values that are given for the fields of this class that were declared with ``setting``."""
        found = {
            each.name: self.value(each.name, *each.metadata.get("places", ())) for each in fields(settings)
        }
        return {name: value for name, value in found.items() if value is not None}

    def value(self, name: str, *places: Place) -> Any:
        """Every place is read, so that a problem is reported even if another place wins."""
        return first(*[self._value_in(place, name) for place in places])

    def report(self, message: str, source: ProblemSource = ProblemSource.CONFIG) -> None:
        self.problems.append(Problem(message, source))

    def key(self, key: str, value_format: Format) -> Any:
        self.known.add(key)
        value = self._section.get(key)
        texts = (
            value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else [value]
        )
        for text in () if value_format is PRICES else texts:  # Each price is checked by itself.
            if isinstance(text, str) and (unset := REFERENCE.search(text)):
                return self._reject(f"tracing.{key}", f"it uses {unset[0]}, which is not set", value_format)
        value = self.parse(f"tracing.{key}", value, value_format)
        return str(self._folder / value) if value and value_format is FILE else value

    def variable(self, name: str, value_format: Format) -> Any:
        return self.parse(name, self.environ.get(name), value_format, ProblemSource.VARIABLE)

    def _value_in(self, place: Place, name: str) -> Any:
        if isinstance(place, Key):
            return self.key(name, place.format)
        if isinstance(place, Variable):
            return self.variable(place.name, place.format)
        general = self.variable(f"OTEL_EXPORTER_OTLP_{name.upper()}", place.format)
        return first(self.variable(f"OTEL_EXPORTER_OTLP_{self.signal}_{name.upper()}", place.format), general)

    def parse(
        self, name: str, value: object, value_format: Format, source: ProblemSource = ProblemSource.CONFIG
    ) -> Any:
        if value is None or (isinstance(value, str) and not value.strip()):
            return None
        try:
            return value_format.parse(value)
        except ValueError:
            return self._reject(name, f"it must be {value_format.description}", value_format, source)

    def _reject(
        self, name: str, reason: str, value_format: Format, source: ProblemSource = ProblemSource.CONFIG
    ) -> Any:
        value, effect = value_format.private or (None, "")
        self.report(f"{name} is ignored: {reason}.{until_corrected(effect)}", source)
        return value


def until_corrected(*effects: str) -> str:
    return f" Until it is corrected, {'; '.join(effects)}." if any(effects) else ""


def first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)
