"""Find the session whose messages a review replayed. Before Hermes 0.13, nothing else names its parent.

Each transcript is indexed under one digest for each of its turns, which covers all messages up to the end of
that turn. A review is indexed under the digest of the messages before its prompt. Finding its parent is then
one lookup, and so is finding the reviews that a changed transcript affects.
"""

from collections.abc import Collection

from hermes_tracing.hermes.session_files import OldFile
from hermes_tracing.history.rules.keys import FILE_TURN, REPLAY, ROW_TURN, began, replayed_by
from hermes_tracing.store.schema import Store
from hermes_tracing.store.tables import record_rows
from hermes_tracing.store.tables.record_rows import FileKey

# Holds all of a row's digests, so that their keys can be removed after its messages are gone.
_ROW = "row "
_ANY_REVIEW = "replays"


def turns_offered_by(file: OldFile) -> list[str]:
    """The digests under which the file can be found as a parent. A review only repeats its parent's."""
    return file.body.turns if file.body and not replayed_by(file) else []


def file_keys(file: OldFile) -> list[FileKey]:
    replayed = replayed_by(file)
    keys = [REPLAY + replayed, _ANY_REVIEW] if replayed else [FILE_TURN + t for t in turns_offered_by(file)]
    return [FileKey(key, began(file.held_id), file.encoded_name, "", file.held_id) for key in keys]


def newest_review(store: Store) -> str | None:
    """When the last of these reviews began, or ``None`` if the home has none."""
    return record_rows.last_born(store, _ANY_REVIEW)


def index_row(store: Store, session_id: str, turns: Collection[str]) -> set[str]:
    """Replace the digests of a session in state.db. Returns those that it gained or lost."""
    earlier = record_rows.updated_of(store, _ROW + session_id).split()
    record_rows.remove_keys(store, _row_keys(session_id, earlier))
    record_rows.add_keys(store, _row_keys(session_id, turns))
    return set(earlier).symmetric_difference(turns)


def _row_keys(session_id: str, turns: Collection[str]) -> list[FileKey]:
    born, owner = began(session_id), session_id.encode()
    keys = [FileKey(ROW_TURN + turn, born, owner, "", session_id) for turn in turns]
    return [*keys, FileKey(_ROW + session_id, "", owner, " ".join(turns), session_id)] if keys else []
