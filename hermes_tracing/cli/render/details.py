"""One session's details, as ``show`` prints them."""

from collections.abc import Sequence

from rich.console import RenderableType

from hermes_tracing.cli.render import describe
from hermes_tracing.cli.render.layout import Part, table, text
from hermes_tracing.model.lineage import UNKNOWN
from hermes_tracing.query.details import Details, StarterKind
from hermes_tracing.query.sessions import SessionView
from hermes_tracing.query.usage import UNCOUNTED
from hermes_tracing.util.text import counted

Line = Sequence[Part]

_LISTED = 12
_KINDS = {
    "user": "a conversation",
    "cron": "a run of a cron job",
    "subagent": "a subagent",
    "review_agent": "a review agent",
    "compression_split": "a continuation after compression",
    UNKNOWN: "a session of unknown lineage",
}
_BY_TRIGGER = {
    "branch": "a branch of a conversation",
    "background": "a background task",
    "curator": "the curator, a review agent",
    "kanban": "a kanban worker",
    "batch": "a batch run",
}


def details_page(details: Details) -> list[RenderableType]:
    rows = [
        [text(("" if index else title, "dim")), text(*line)]
        for title, lines in _facts(details).items()
        for index, line in enumerate(lines)
    ]
    return [text(*_headline(details.session)), "", table(rows), "", text((UNCOUNTED, "dim"))]


def _headline(session: SessionView) -> Line:
    has_own_trigger = session.type in ("user", "review_agent")
    kind = (has_own_trigger and _BY_TRIGGER.get(session.lineage.trigger or "")) or _KINDS[session.type]
    parent_id = session.lineage.parent_id
    return [(session.id, "bold"), f" is {kind}", f", started by {parent_id}" if parent_id else ""]


def _facts(details: Details) -> dict[str, Sequence[Line]]:
    session, lineage, family = details.session, details.session.lineage, details.family
    qualifiers = [
        session.review_kind and f"of {session.review_kind.replace('both', 'memory and skills')}",
        lineage.origin != lineage.type and f"origin {lineage.origin_name}",
        lineage.candidates and f"may be {' or '.join(lineage.candidates)}",
    ]
    qualifier = ", ".join(each for each in qualifiers if isinstance(each, str) and each)
    chain = _shortened([describe.name_of(each) for each in details.ancestors])
    if lost_parent := [session, *details.ancestors][-1].lineage.parent_id:
        chain.append([f"{lost_parent} (no longer on record)"])
    error = session.error_type if session.error_type != session.status else None
    tools = ", ".join(f"{tool} ({count})" for tool, count in details.tools.most_common())
    changes: list[Line] = [[(describe.change_phrase(change), "yellow")] for change in details.changes]
    return {
        "Type": [[describe.type_part(session.type), f" ({qualifier})" if qualifier else ""]],
        "Source": [[lineage.evidence]],
        "Started by": [*chain, [_starter_phrase(details)]],
        "Began": [[describe.short_time(session.start_ns, "%Y-%m-%d %H:%M:%S")]],
        "Model": [[session.model]] if session.model else [],
        "Status": [[session.status, f" ({error})" if error else ""]],
        "Children": _shortened([describe.name_of(child) for child in details.children]),
        "Changed": changes or [["no skill or memory"]],
        "Tools": [[tools]] if tools else [],
        "Own spend": [[describe.spend_sentence(session.spend)]],
        "Family spend": [[f"{counted(family.sessions, 'session')}: {describe.spend_sentence(family.spend)}"]],
        "File": [[session.file]] if session.file else [],
        "Trace": [[details.trace_url]] if details.trace_url else [],
        "Note": [[note] for note in details.notes],
    }


def _starter_phrase(details: Details) -> str:
    kind, platform, facts = details.starter
    if kind is StarterKind.CRON_JOB:
        return f"cron job {facts['cron_job_id']}"
    where = f" on {platform}" if platform else ""
    if kind is StarterKind.UNKNOWN:
        if any(each.has_row for each in (details.session, *details.ancestors)):
            return f"unknown: Hermes recorded no person or chat{where}"
        return f"unknown: state.db has no readable row for this conversation{where}"
    if kind not in (StarterKind.PERSON, StarterKind.CHAT):
        return f"Hermes's {kind}"
    labels = {"user_id": "user", "chat_id": "chat", "thread_id": "thread"}
    who = ", ".join(f"{label} {facts[key]}" for key, label in labels.items() if key in facts)
    return who + (f" ({facts['display_name']})" if "display_name" in facts else "") + where


def _shortened(lines: list[Line]) -> list[Line]:
    if len(lines) <= _LISTED + 1:
        return lines
    return [*lines[: _LISTED // 2], [(f"and {len(lines) - _LISTED:,} more", "dim")], *lines[-_LISTED // 2 :]]
