"""Take content and people out of spans, whether they are stored, being collected or about to be sent."""

import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from hermes_tracing.model import local_names, names
from hermes_tracing.model.spans import Span, SpanStart
from hermes_tracing.model.values import Attributes
from hermes_tracing.store.database import open_store, read_store
from hermes_tracing.store.reading.removals import FORGOTTEN_PERSON, Forgotten, Removals, beside_hermes
from hermes_tracing.store.schema import SPAN_BYTES, VERSION, Store
from hermes_tracing.util.folder import Folder

CONTENT = frozenset(
    (
        names.SYSTEM_INSTRUCTIONS,
        names.INPUT_MESSAGES,
        names.OUTPUT_MESSAGES,
        names.TOOL_ARGUMENTS,
        names.TOOL_RESULT,
    )
)
_STATE_DB_SECONDS = 5


class Redaction(NamedTuple):
    sessions: Collection[str] = ()
    """These lose their content, and every person that they name."""
    people: Collection[str] = ()
    """Ids that go wherever they are."""

    def apply(self, session_id: str | None, attributes: Attributes) -> Attributes:
        is_whole = session_id in self.sessions
        left = without_content(attributes) if is_whole else dict(attributes)
        for key in person_keys(attributes):
            if is_whole or str(attributes[key]) in self.people:
                left.pop(f"{key.removesuffix('id')}name", None)
                left.pop(key)
                if key != names.USER_ID:
                    left[key] = FORGOTTEN_PERSON
        return left

    def apply_to_start(self, start: SpanStart) -> SpanStart:
        return start._replace(attributes=self.apply(start.session_id, start.attributes))


def person_keys(attributes: Attributes) -> list[str]:
    """The attributes that hold a person's id. The name is beside each, in ``local.<role>.name``."""
    return [
        key
        for key, value in attributes.items()
        if value is not None
        and (key == names.USER_ID or (key.startswith(local_names.PREFIX) and key.endswith(".id")))
    ]


def without_content(attributes: Attributes) -> Attributes:
    return {key: value for key, value in attributes.items() if key not in CONTENT}


def apply_forgotten(folder: Folder, finished: Iterable[Span], open_spans: dict[str, SpanStart]) -> None:
    """A forgotten session may still be running, or be resumed."""
    if sessions := Forgotten.read(folder).sessions:
        redaction = Redaction(sessions)
        for span in finished:
            span.attributes = redaction.apply(span.session_id, span.attributes)
        open_spans |= {key: redaction.apply_to_start(start) for key, start in open_spans.items()}


def fit_to_send(folder: Folder, spans: Sequence[Span]) -> list[Span]:
    """These spans, without the content of conversations that were deleted after it was stored.

    Raises StateDbError while state.db is locked.
    """
    with_content = {span.session_id for span in spans if not CONTENT.isdisjoint(span.attributes)}
    if not with_content:
        return list(spans)
    with read_store(folder) as store:
        is_current = store.execute("PRAGMA user_version").fetchone()[0] == VERSION
    opened = read_store(folder) if is_current else open_store(folder)
    with opened as store, beside_hermes(folder, _STATE_DB_SECONDS) as database:
        removed = set(filter(Removals(folder, store, database).of, with_content))
    return [
        replace(span, attributes=without_content(span.attributes)) if span.session_id in removed else span
        for span in spans
    ]


def stored_attributes(store: Store, containing: str) -> Iterable[tuple[int, str, Attributes]]:
    """The number, session and attributes of each span that has this text. It reads every span."""
    query = "SELECT seq, session_id, CAST(attributes AS BLOB) FROM spans WHERE instr(attributes, ?)"
    yield from _parsed(store.execute(query, (containing,)))


def attributes_in_session(store: Store, session_id: str) -> Iterable[tuple[int, str, Attributes]]:
    query = "SELECT seq, session_id, CAST(attributes AS BLOB) FROM spans WHERE session_id = ?"
    yield from _parsed(store.execute(query, (session_id,)).fetchall())


def _parsed(rows: Iterable[tuple[int, str, bytes]]) -> Iterable[tuple[int, str, Attributes]]:
    for seq, session_id, text in rows:
        with suppress(ValueError):
            yield seq, session_id, json.loads(text)


def rewrite(store: Store, seq: int, attributes: Attributes) -> None:
    text = json.dumps(attributes, separators=(",", ":"), ensure_ascii=False)
    store.execute("UPDATE spans SET attributes = ? WHERE seq = ?", (text, seq))
    store.execute("DELETE FROM notes WHERE name = ?", (SPAN_BYTES,))
