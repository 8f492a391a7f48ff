"""The keys under which a transcript can be found: each id in it, and what a parent and a child share."""

import re

from hermes_tracing.hermes.ids import ID_RESOLUTION, time_in_id
from hermes_tracing.hermes.session_files import OldFile, is_session_file, parse_time

ID, GOAL, PROMPT, START, EXCHANGE = "id ", "goal ", "prompt ", "start ", "exchange "
# These find the parent of a review from before Hermes 0.13. See history/index/replays.py.
REPLAY, FILE_TURN, ROW_TURN = "replay ", "turn ", "row turn "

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


def began(session_id: str) -> str:
    """The time in the id, as text that sorts. An id without a time gives "", which sorts first."""
    time = time_in_id(session_id)
    return time.isoformat() if time else ""
