"""The tools that a session called and what they changed, from spans or else from its transcript."""

from collections import Counter

from hermes_tracing.catalog.catalog import Catalog
from hermes_tracing.catalog.sessions import Session
from hermes_tracing.hermes.transcripts import Step
from hermes_tracing.history.activity import own_steps, version_of_steps
from hermes_tracing.history.classifier import Finding
from hermes_tracing.history.verdicts import BRANCH
from hermes_tracing.model import names
from hermes_tracing.model.lineage import SessionType
from hermes_tracing.model.values import MAX_NAME_BYTES, clean_text
from hermes_tracing.store import queries
from hermes_tracing.store.queries import ToolUse

_LABELS = (names.TOOL_NAME, names.TOOL_ACTION, names.SKILL_NAME, names.MEMORY_TARGET)
# Without a limit, a long chain of sessions that have no messages would take quadratic time.
_GENERATIONS_SEARCHED = 8


def tool_uses(catalog: Catalog, session: Session) -> list[ToolUse]:
    traced = queries.tool_uses(catalog.store, session.id) if session.has_traced_turns else []
    is_wholly_traced = session.has_traced_turns and not (session.is_reconstructed or session.untraced_charge)
    if is_wholly_traced or session.finding is None:
        return traced
    # The transcript has the traced calls too, unless compression has dropped them.
    uses = {use[:4]: use for use in _recorded_uses(catalog, session)}
    for use in traced:
        other = uses.get(use[:4], use)
        uses[use[:4]] = use._replace(
            calls=max(use.calls, other.calls), changes=max(use.changes, other.changes)
        )
    return sorted(uses.values())


def recorded_steps(catalog: Catalog, session: Session) -> list[Step]:
    if session.finding is None:
        return []
    return own_steps(session.finding, _copied_from(session), catalog.records.database)


def may_carry_foreign_calls(session: Session) -> bool:
    """It may begin with a copy of a parent whose own record is gone, so the two cannot be told apart."""
    verdict = session.verdict
    may_be_branch = verdict.trigger == BRANCH or (
        verdict.candidates == (SessionType.USER,) and not verdict.trigger
    )
    is_copy = may_be_branch or SessionType.COMPRESSION_SPLIT in (verdict.type, *verdict.candidates)
    return is_copy and session.is_reconstructed and _copied_from(session) is None


def _recorded_uses(catalog: Catalog, session: Session) -> list[ToolUse]:
    version = version_of_steps(session.finding, _copied_from(session))
    if (known := catalog.tool_index.get(session.id, version)) is not None:
        return [ToolUse._make(use) for use in known]
    calls: Counter[tuple[str, ...]] = Counter()
    changes: Counter[tuple[str, ...]] = Counter()
    for step in recorded_steps(catalog, session):
        if step.tool:
            key = tuple(clean_text(step.tool.get(name) or "", MAX_NAME_BYTES) for name in _LABELS)
            calls[key] += 1
            changes[key] += step.tool.get(names.TOOL_CHANGED) is True
    uses = sorted(ToolUse._make((*key, count, changes[key])) for key, count in calls.items())
    catalog.tool_index.put(session.id, version, uses)
    return uses


def _copied_from(session: Session) -> Finding | None:
    """The nearest ancestor that has a transcript, along a line of branches and splits."""
    for _ in range(_GENERATIONS_SEARCHED):
        if session.parent is None or not _begins_with_a_copy(session):
            break
        session = session.parent
        if (finding := session.finding) and (finding.files or (finding.row and finding.row.message_count)):
            return finding
    return None


def _begins_with_a_copy(session: Session) -> bool:
    # A stamp does not say whether a conversation under a parent is a branch. Assuming so does no harm.
    return session.verdict.type in (None, SessionType.USER, SessionType.COMPRESSION_SPLIT)
