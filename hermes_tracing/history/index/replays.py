"""Find the session whose messages a review replayed. Before Hermes 0.13, nothing else names its parent.

Each transcript is indexed under one digest for each of its turns, which covers all messages up to the end of
that turn. A review is indexed under the digest of the messages before its prompt. Finding its parent is then
one lookup, and so is finding the reviews that a changed transcript affects.
"""

import re
from collections.abc import Collection, Iterable, Iterator

from hermes_tracing.hermes.session_files import OldFile, is_session_file, parse_time
from hermes_tracing.history.rules.verdicts import ID_RESOLUTION, time_in_id
from hermes_tracing.store.schema import Store
from hermes_tracing.store.tables import record_rows
from hermes_tracing.store.tables.record_rows import FileKey

REPLAY = "replay "
_FILE_TURN, _ROW_TURN = "turn ", "row turn "
# Holds all of a row's digests, so that their keys can be removed after its messages are gone.
_ROW = "row "
_ANY_REVIEW = "replays"
# An agent that is given no id makes one like this. The gateway's own ids end in eight digits.
_AGENTS_OWN_ID = re.compile(r"\d{8}_\d{6}_[0-9a-f]{6}")


def replayed_by(file: OldFile) -> str | None:
    """The digest of the replayed messages, if the file has the shape of a review with its own id."""
    body = file.body
    if not (body and body.replayed) or body.is_from_0_15_or_later:
        return None
    if not (is_session_file(file.name) and file.named_id == file.held_id):
        return None
    born, started = time_in_id(file.held_id), parse_time(file.session_start)
    # A new agent takes its id and its start time together. A split or a resumed session does not.
    is_new_agent = born and started and abs(started - born) <= 2 * ID_RESOLUTION
    return body.replayed if is_new_agent and _AGENTS_OWN_ID.fullmatch(file.held_id) else None


def turns_offered_by(file: OldFile) -> list[str]:
    """The digests under which the file can be found as a parent. A review only repeats its parent's."""
    return file.body.turns if file.body and not replayed_by(file) else []


def file_keys(file: OldFile) -> list[FileKey]:
    replayed = replayed_by(file)
    keys = [REPLAY + replayed, _ANY_REVIEW] if replayed else [_FILE_TURN + t for t in turns_offered_by(file)]
    return [FileKey(key, began(file.held_id), file.encoded_name, "", file.held_id) for key in keys]


def began(session_id: str) -> str:
    """The time in the id, as text that sorts. An id without a time gives "", which sorts first."""
    time = time_in_id(session_id)
    return time.isoformat() if time else ""


def newest_review(store: Store) -> str | None:
    """When the last of these reviews began, or ``None`` if the home has none."""
    return record_rows.last_born(store, _ANY_REVIEW)


def index_row(store: Store, session_id: str, turns: Collection[str]) -> set[str]:
    """Replace the digests of a session in state.db. Returns those that it gained or lost."""
    earlier = record_rows.updated_of(store, _ROW + session_id).split()
    record_rows.remove_keys(store, _row_keys(session_id, earlier))
    record_rows.add_keys(store, _row_keys(session_id, turns))
    return set(earlier).symmetric_difference(turns)


def originals(store: Store, review: OldFile) -> list[str]:
    """The older sessions that begin with all that the review replayed. It stops once it has found two."""
    found: list[str] = []
    for session_id in _sessions_with(store, review, (_FILE_TURN, _ROW_TURN)):
        if session_id not in (review.held_id, *found):
            found.append(session_id)
        if len(found) == 2:
            break
    return found


def _sessions_with(store: Store, review: OldFile, kinds: Iterable[str]) -> Iterator[str]:
    for kind in kinds:
        yield from record_rows.sessions_born_by(store, f"{kind}{replayed_by(review)}", began(review.held_id))


def _row_keys(session_id: str, turns: Collection[str]) -> list[FileKey]:
    born, owner = began(session_id), session_id.encode()
    keys = [FileKey(_ROW_TURN + turn, born, owner, "", session_id) for turn in turns]
    return [*keys, FileKey(_ROW + session_id, "", owner, " ".join(turns), session_id)] if keys else []
