"""Put sessions into their families, and hand down what each inherits from its parent."""

import json
import sqlite3
from typing import NamedTuple

from hermes_tracing.hermes.ids import cron_job_of
from hermes_tracing.history.rules.verdicts import in_a_cycle
from hermes_tracing.model.lineage import UNKNOWN, Lineage, Provenance, SessionType
from hermes_tracing.model.values import clean_text
from hermes_tracing.store.database import transaction
from hermes_tracing.store.schema import Store
from hermes_tracing.store.tables import session_rows
from hermes_tracing.store.tables.session_rows import Queue
from hermes_tracing.util.progress import Progress, in_batches, silently


class _Inheritance(NamedTuple):
    """The columns that a child's depend on."""

    family_id: str
    root_id: str
    origin: str
    trigger: str | None
    platform: str | None
    cron_job: str | None
    person: str | None


def place_queued(store: Store, progress: Progress) -> None:
    placed: dict[str, _Inheritance] = {}
    in_cycles: set[str] = set()
    while session_ids := session_rows.queued(
        store, Queue.TO_PLACE
    ):  # placing a session may queue its children
        for batch in in_batches(session_ids, "Linking families", progress):
            with transaction(store):
                for session_id in batch:
                    if session_rows.dequeue(store, Queue.TO_PLACE, session_id):
                        _place_with_ancestors(store, session_id, placed, in_cycles)
        progress = silently


def _place_with_ancestors(
    store: Store, session_id: str, placed: dict[str, _Inheritance], in_cycles: set[str]
) -> None:
    chain: dict[str, sqlite3.Row] = {}
    row = session_rows.read(store, session_id)
    while row and row["id"] not in chain:
        chain[row["id"]] = row
        parent_id = row["claimed_parent_id"]
        row = None if parent_id is None or parent_id in placed else session_rows.read(store, parent_id)
    if row:  # the walk came back to a session that it had passed
        in_cycles.update(list(chain)[list(chain).index(row["id"]) :])

    for each in reversed(chain.values()):
        # A row that another process added since our judging is placed by the next command.
        if each["is_published"] or each["claim"]:
            is_in_cycle = each["id"] in in_cycles
            parent = None if is_in_cycle else placed.get(each["claimed_parent_id"])
            placed[each["id"]] = _place(store, each, parent, is_in_cycle)


def _place(store: Store, row: sqlite3.Row, parent: _Inheritance | None, is_in_cycle: bool) -> _Inheritance:
    columns = {} if row["is_published"] else _inherit(row, parent, is_in_cycle)
    root_id = columns.get("root_id") or row["root_id"]
    columns |= {"is_top": parent is None, "family_id": parent.family_id if parent else root_id}
    columns["person"] = row["recorded_person"] or (parent and parent.person)
    if any(row[name] != value for name, value in columns.items()):
        session_rows.write(store, row["id"], columns)
        session_rows.enqueue_children(store, Queue.TO_PLACE, row["id"])
    return _Inheritance._make(
        columns[name] if name in columns else row[name] for name in _Inheritance._fields
    )


def _inherit(row: sqlite3.Row, parent: _Inheritance | None, is_in_cycle: bool) -> dict[str, object]:
    kind, _, evidence, trigger, candidates, provenance, stamped_root, _, platform = json.loads(row["claim"])
    kind, parent_id = kind and SessionType(kind), row["claimed_parent_id"]
    lineage = Lineage(
        kind, parent_id, clean_text(evidence), trigger, candidates, Provenance(provenance), stamped_root, kind
    )
    if is_in_cycle:
        lineage = in_a_cycle(parent_id)
    root_id = lineage.root_id or (parent.root_id if parent else lineage.parent_id or row["id"])
    columns = session_rows.lineage_columns(lineage._replace(root_id=root_id)) | {
        "platform": (parent and parent.platform) or (None if platform == "subagent" else platform),
        "cron_job": parent.cron_job if parent else cron_job_of(root_id),
    }
    if lineage.type is SessionType.COMPRESSION_SPLIT:
        columns |= {"origin": parent.origin if parent else UNKNOWN, "trigger": parent and parent.trigger}
    return columns
