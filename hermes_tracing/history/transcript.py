"""A session's messages, from state.db and its files together, with those that are not its own marked."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from hermes_tracing.hermes import transcripts
from hermes_tracing.hermes.session_files import BadFileError, read_messages
from hermes_tracing.hermes.transcripts import PROMPT, Entry, entries_of
from hermes_tracing.history.classifier import Records
from hermes_tracing.history.home import Home
from hermes_tracing.history.rules.alignment import mark_copies
from hermes_tracing.history.rules.copies import merged
from hermes_tracing.model.lineage import SessionType
from hermes_tracing.store.reading import sessions

# Without a limit, a long chain of sessions that have no messages would take quadratic time.
_GENERATIONS_SEARCHED = 8
# A stamp does not say whether a conversation under a parent is a branch. Assuming that it is does no harm.
_MAY_BEGIN_WITH_A_COPY = (None, SessionType.USER, SessionType.COMPRESSION_SPLIT)


class Transcript:
    """The text is not masked. Raises StateDbError if state.db cannot be read."""

    def __init__(self, home: Home, session_id: str, earlier: Sequence[Entry] | None = None) -> None:
        """``earlier`` is the parent's ``originals``, if known. Those that this session undid get marked."""
        records = home.classifier.records_of(session_id)
        replayed, entries = _recorded(home, records) if records else ([], [])
        if earlier is None:
            original = copied_from(home, session_id) if records and not records.is_last_turn_only else None
            earlier = _recorded(home, original)[1] if original else []
            mark_copies(earlier)
        row = sessions.read(home.store, session_id)
        self.is_whole = mark_copies(
            entries, earlier, is_split=bool(row and row.type == SessionType.COMPRESSION_SPLIT)
        )
        """False if compression removed messages that are no longer on record."""
        self.entries = [replace(entry, is_copy=True) for entry in replayed] + entries

    def own(self) -> list[Entry]:
        """What the session did itself, each thing once. That includes what was later undone."""
        return [entry for entry in self.entries if not entry.is_copy]

    def originals(self) -> list[Entry]:
        """All that a child may have copied from it, each thing once. Some are from earlier sessions."""
        return list(
            dict.fromkeys(each.original or each for each in self.entries if each.original or not each.is_copy)
        )

    def steps(self) -> list[Entry]:
        """Its own prompts and tool calls. A split that began in mid-turn gets an empty prompt first."""
        steps = [
            entry for entry in self.own() if entry.tool or (entry.role == PROMPT and not entry.is_injected)
        ]
        return [Entry(PROMPT, "", steps[0].time_ns), *steps] if steps and steps[0].tool else steps


def copied_from(home: Home, session_id: str) -> Records | None:
    """The nearest ancestor that has a transcript, along a line of branches and splits."""
    row = sessions.read(home.store, session_id)
    for _ in range(_GENERATIONS_SEARCHED):
        if not (row and row.parent_id) or row.is_top or row.lineage.type not in _MAY_BEGIN_WITH_A_COPY:
            break
        records = home.classifier.records_of(row.parent_id)
        if records and (records.files or (records.row and records.row.message_count)):
            return records
        row = sessions.read(home.store, row.parent_id)
    return None


def _recorded(home: Home, records: Records) -> tuple[list[Entry], list[Entry]]:
    """What a review replayed, and all the rest.

    Compression shortens state.db or the file, depending on the release, so both are read.
    """
    replayed = []
    entries = entries_of(home.database.messages(records.session_id) if records.row else [], home.path)
    for file in records.files:
        with suppress(BadFileError):
            messages = read_messages(file.path)
            prompts = transcripts.prompt_positions(messages)
            review = transcripts.review_position(messages, prompts, is_review=True)
            if records.is_last_turn_only:
                start = max(prompts, default=len(messages)) if review is None else review
                replayed, messages = entries_of(messages[:start], home.path), messages[start:]
            elif records.overwritten_by:
                messages = messages[:review]
            entries = merged(entries, entries_of(messages, home.path))
    return replayed, entries
