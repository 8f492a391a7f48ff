"""What an old session did itself: its prompts and tool calls, without those that it merely carries."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from hermes_tracing.hermes import transcripts
from hermes_tracing.hermes.session_files import BadFileError, read_messages
from hermes_tracing.hermes.state_db import StateDb
from hermes_tracing.hermes.transcripts import Step
from hermes_tracing.history.classifier import Finding
from hermes_tracing.model.names import SKILL_NAME


def own_steps(finding: Finding, copied_from: Finding | None, database: StateDb) -> list[Step]:
    """``copied_from`` is the parent of a branch or a split, whose messages it begins with."""
    steps = _recorded_steps(finding, database)
    if copied_from is None or finding.is_last_turn_only:
        return steps
    copies = Counter(_identity(step) for step in _recorded_steps(copied_from, database))
    own: list[Step] = []
    for step in steps:
        # People repeat themselves, so a prompt counts as a copy only until something new has happened.
        if copies[_identity(step)] > 0 and (step.tool or not own):
            copies[_identity(step)] -= 1
        else:
            own.append(step)
    return own


def version_of_steps(*findings: Finding | None) -> str:
    """Changes whenever ``own_steps`` might."""
    present = [each for each in findings if each]
    rows = [each.row and (each.row.message_count, each.row.calls) for each in present]
    files = [(each.overwritten_by, [file.version for file in each.files]) for each in present]
    return repr((rows, files))


def _recorded_steps(finding: Finding, database: StateDb) -> list[Step]:
    """Either record can lack what the other has: compression cuts both short, in different releases."""
    messages = database.messages(finding.session_id) if finding.row else []
    steps = transcripts.steps_of(messages)
    if any(message["compacted"] for message in messages):
        # Compaction in place writes the messages that it keeps a second time.
        firsts: Mapping[tuple[object, ...], Step] = {_identity(step): step for step in reversed(steps)}
        steps = [step for step in steps if firsts[_identity(step)] is step]
    for file in finding.files:
        with suppress(BadFileError):
            seen = Counter(_identity(step) for step in steps)
            is_only_record = not steps
            for step in _steps_in_file(finding, file.path):
                seen[_identity(step)] -= 1
                if is_only_record or (step.tool and seen[_identity(step)] < 0):
                    steps.append(step)
    return steps


def _steps_in_file(finding: Finding, path: str) -> list[Step]:
    messages = read_messages(path)
    if finding.is_last_turn_only or finding.overwritten_by:
        prompts = transcripts.prompt_positions(messages)
        review = transcripts.review_position(messages, prompts)
        if finding.is_last_turn_only:
            messages = messages[review if review is not None else max(prompts, default=len(messages)) :]
        else:
            messages = messages[:review]
    return transcripts.steps_of(messages)


def _identity(step: Step) -> tuple[object, ...]:
    # Some providers number their calls afresh in each reply, so the id alone will not do.
    return step.key, step.tool and step.tool.get(SKILL_NAME)
