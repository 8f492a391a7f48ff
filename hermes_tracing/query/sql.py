"""Pieces of SQL that carry their own parameters."""

import sqlite3
from collections.abc import Iterable
from functools import lru_cache
from string import Formatter

from hermes_tracing.model.values import clean_text


class Sql:
    """Each ``{name}`` in the template is another piece, or else a value, which is bound as a parameter."""

    def __init__(self, template: str, /, **parts: object) -> None:
        self.text = ""
        self.values: list[object] = []
        for literal, name in _parsed(template):
            self.text += literal
            if name is not None:
                part = parts[name]
                self.text += part.text if isinstance(part, Sql) else "?"
                self.values += part.values if isinstance(part, Sql) else [part]

    def run(self, store: sqlite3.Connection) -> sqlite3.Cursor:
        return store.execute(self.text, self.values)


def joined(separator: str, parts: Iterable[object]) -> Sql:
    numbered = {f"part{index}": part for index, part in enumerate(parts)}
    return Sql(separator.join(f"{{{name}}}" for name in numbered), **numbered)


def all_of(*conditions: Sql) -> Sql:
    return joined(" AND ", [Sql("({each})", each=each) for each in conditions or [Sql("TRUE")]])


def one_of(expression: Sql, texts: Iterable[str]) -> Sql:
    return Sql("{it} IN ({texts})", it=expression, texts=joined(", ", map(clean_text, texts)))


@lru_cache(maxsize=512)
def _parsed(template: str) -> list[tuple[str, str | None]]:
    return [(literal, name) for literal, name, _, _ in Formatter().parse(template)]
