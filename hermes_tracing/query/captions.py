"""A few words that say what a session is about. They are content, so they are read from Hermes each time."""

from contextlib import suppress

from hermes_tracing.hermes.state_db import StateDbError
from hermes_tracing.hermes.transcripts import PROMPT
from hermes_tracing.history.home import Home
from hermes_tracing.history.rules.verdicts import BRANCH
from hermes_tracing.history.transcript import Transcript
from hermes_tracing.masking.messages import masked
from hermes_tracing.model.lineage import SessionType
from hermes_tracing.query.sessions import SessionView

_CONTINUATIONS_SEARCHED = 20


def caption(home: Home, session: SessionView) -> str | None:
    """Its job's name, its title, or else its first prompt, which for a subagent is its goal. Masked."""
    if session.type == SessionType.CRON and session.job and session.job.name:
        return session.job.name
    begins_with_a_copy = session.type == SessionType.COMPRESSION_SPLIT or session.lineage.trigger == BRANCH
    if session.title or begins_with_a_copy:
        return session.title
    prompt: str | None = masked(first_prompt(home, session))
    return prompt


def first_prompt(home: Home, session: SessionView) -> str | None:
    """Not masked."""
    with suppress(StateDbError):
        if home.why_hidden(session.id):
            return None
        if session.has_row:
            return home.database.first_prompt(session.id)
        if session.file and session.type != SessionType.REVIEW_AGENT:
            return next(
                (each.text for each in Transcript(home, session.id).own() if each.role == PROMPT), None
            )
    return None


def family_caption(home: Home, top: SessionView) -> str | None:
    """Hermes may give a conversation its title only after it has been compressed."""
    if top.title or top.type == SessionType.CRON:
        return caption(home, top)
    query = """SELECT id FROM sessions WHERE family_id = ? AND +type = 'compression_split' AND origin = ?
               ORDER BY +start_ns LIMIT ?"""
    found = home.store.execute(query, (top.family_id, top.type, _CONTINUATIONS_SEARCHED))
    later = [session_id for (session_id,) in found]
    titles = home.titles(later)
    return next((titles[each] for each in later if each in titles), None) or caption(home, top)
