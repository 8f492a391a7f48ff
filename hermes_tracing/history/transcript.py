"""What an old session did itself: its prompts and tool calls, without those copied from its parent."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from hermes_tracing.hermes import transcripts
from hermes_tracing.hermes.session_files import BadFileError, read_messages
from hermes_tracing.hermes.state_db import StateDb
from hermes_tracing.hermes.transcripts import Step
from hermes_tracing.history.classifier import Records
from hermes_tracing.history.refresh import History
from hermes_tracing.history.rules.copies import Originals, without_repeats
from hermes_tracing.model.lineage import SessionType
from hermes_tracing.store.tables import session_rows
from hermes_tracing.util import clock

# Without a limit, a long chain of sessions that have no messages would take quadratic time.
_GENERATIONS_SEARCHED = 8
_LATEST_SECONDS = 9e9
# A stamp does not say whether a conversation under a parent is a branch. Assuming that it is does no harm.
_MAY_BEGIN_WITH_A_COPY = (None, SessionType.USER, SessionType.COMPRESSION_SPLIT)


def own_steps(history: History, session_id: str) -> list[Step]:
    records = history.classifier.records_of(session_id)
    if records is None:
        return []
    steps = _recorded_steps(records, history.database)
    original = None if records.is_last_turn_only else copied_from(history, session_id)
    if original is None:
        return steps
    originals = Originals(_recorded_steps(original, history.database))
    own: list[Step] = []
    for step in steps:
        # People repeat themselves, so a prompt counts as a copy only until something new has happened.
        if not ((step.tool or not own) and originals.claim(step)):
            own.append(step)
    return own


def in_turns(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps, always beginning with a prompt. One is added for a split that began in mid-turn."""
    for index, step in enumerate(steps):
        if step.tool and not index:
            yield step._replace(tool=None)
        yield step


def time_of(step: Step) -> int | None:
    return int(step.time * clock.SECOND) if step.time and 0 < step.time < _LATEST_SECONDS else None


def copied_from(history: History, session_id: str) -> Records | None:
    """The nearest ancestor that has a transcript, along a line of branches and splits."""
    row = session_rows.read(history.store, session_id)
    for _ in range(_GENERATIONS_SEARCHED):
        if not row or row["is_top"] or session_rows.lineage_in(row).type not in _MAY_BEGIN_WITH_A_COPY:
            break
        records = history.classifier.records_of(row["parent_id"])
        if records and (records.files or (records.row and records.row.message_count)):
            return records
        row = session_rows.read(history.store, row["parent_id"])
    return None


def _recorded_steps(records: Records, database: StateDb) -> list[Step]:
    """Merge state.db and the files. Compression shortens one or the other, depending on the release."""
    messages = database.messages(records.session_id) if records.row else []
    steps = transcripts.steps_of(messages, database.home)
    if any(message["compacted"] for message in messages):
        # Compaction in place writes the messages that it keeps a second time.
        steps = without_repeats(steps)
    for file in records.files:
        with suppress(BadFileError):
            seen = Originals(steps)
            is_only_record = not steps
            for step in _steps_in_file(records, file.path, database.home):
                if is_only_record or (step.tool and not seen.claim(step)):
                    steps.append(step)
    return steps


def _steps_in_file(records: Records, path: str, home: Path) -> list[Step]:
    messages = read_messages(path)
    if records.is_last_turn_only or records.overwritten_by:
        prompts = transcripts.prompt_positions(messages)
        review = transcripts.review_position(messages, prompts)
        if records.is_last_turn_only:
            messages = messages[review if review is not None else max(prompts, default=len(messages)) :]
        else:
            messages = messages[:review]
    return transcripts.steps_of(messages, home)
