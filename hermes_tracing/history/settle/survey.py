"""What ``backfill`` finds in a home: the untraced sessions, and the files that need explaining."""

from dataclasses import asdict, dataclass, field

from hermes_tracing.history.classifier import is_misnamed
from hermes_tracing.history.refresh import History
from hermes_tracing.history.settle.backfill import files_to_stamp, untraced_sessions
from hermes_tracing.history.settle.corrections import Correction
from hermes_tracing.model.lineage import UNKNOWN, Provenance, SessionType
from hermes_tracing.model.values import Json
from hermes_tracing.store.tables import record_rows
from hermes_tracing.store.tables.record_rows import Table
from hermes_tracing.util.times import iso_time


@dataclass
class Survey:
    files: int
    rows: int
    traced_live: int
    counts: dict[str, int]
    unknown: list[Json] = field(default_factory=list)
    mismatches: list[Json] = field(default_factory=list)
    overwritten_by_review: list[str] = field(default_factory=list)
    without_row: list[Json] = field(default_factory=list)
    bad_files: list[Json] = field(default_factory=list)
    unstamped: int = 0

    def to_json(self) -> Json:
        return asdict(self)


def survey(history: History) -> Survey:
    store = history.store
    (traced,) = store.execute(
        "SELECT count(*) FROM sessions WHERE provenance = ?", (Provenance.TRACED.value,)
    ).fetchone()
    counts = dict.fromkeys([*(kind.value for kind in SessionType), UNKNOWN], 0)
    found = Survey(
        record_rows.count(store, Table.FILES), record_rows.count(store, Table.ROWS), traced, counts
    )
    found.bad_files = [{"file": name, "reason": why} for name, why in history.files.problems().items()]
    for row, records in untraced_sessions(history):
        lineage = row.lineage
        counts[lineage.type_name] += 1
        found.unstamped += len(files_to_stamp(row, records))
        if lineage.type is None:
            name = records and records.file and records.file.name
            found.unknown.append(
                {
                    "own_session_id": row.id,
                    "file": name,
                    "candidates": list(lineage.candidates),
                    "reason": lineage.evidence,
                }
            )
        if not records or records.is_overwriter:
            continue
        if records.overwritten_by:
            found.overwritten_by_review.append(records.files[0].name)
        for file in records.files:
            if is_misnamed(file):
                ids = {"session_id": file.held_id, "own_session_id": row.id}
                found.mismatches.append({"file": file.name, **ids, "session_type": lineage.type_name})
            if not records.row:
                found.without_row.append({"file": file.name, "session_type": lineage.type_name})
    return found


def correction_to_json(correction: Correction) -> Json:
    was, now = correction.was, correction.now
    return {
        "own_session_id": correction.session_id,
        "was": {"session_type": was.type_name, "parent_session_id": was.parent_id},
        "now": {"session_type": now.type_name, "parent_session_id": now.parent_id},
        "reason": correction.reason,
        "blocked_by": correction.blocked_by,
    }


def where_to_find_exported(history: History) -> Json:
    """The service names and the period to search for in a back end."""
    store = history.store
    services = store.execute(
        "SELECT DISTINCT service_name FROM reconstructed JOIN sessions ON id = session_id ORDER BY 1"
    )
    first, last = store.execute(
        "SELECT min(start_ns), max(start_ns) FROM sessions WHERE provenance != ?", (Provenance.TRACED.value,)
    ).fetchone()
    return {
        "service_names": [name for (name,) in services if name],
        "from": iso_time(first),
        "to": iso_time(last),
    }
