"""Count the tool calls and edits that were not traced.

That takes whole transcripts, so it is done on demand.
"""

from collections import Counter
from collections.abc import Sequence

from hermes_tracing.hermes.transcripts import Step
from hermes_tracing.history.refresh import History
from hermes_tracing.history.transcript import own_steps, time_of
from hermes_tracing.model.edits import edits_in
from hermes_tracing.store.database import transaction
from hermes_tracing.store.schema import CountedBy, Store
from hermes_tracing.store.tables import session_rows, totals
from hermes_tracing.util.progress import in_batches


def read_tool_calls(history: History, session_ids: Sequence[str]) -> None:
    store = history.store
    for batch in in_batches(session_ids, "Reading tool calls", history.progress):
        steps = {
            each: [step._replace(arguments=None) for step in own_steps(history, each) if step.tool]
            for each in batch
        }
        with transaction(store):
            for session_id, its_steps in steps.items():
                # Another command may have counted them meanwhile.
                row = session_rows.read(store, session_id)
                if row and row["tools_unread"]:
                    session_rows.write(store, session_id, {"tools_unread": False})
                    totals.add_untraced_tool_calls(store, session_id, (s.tool for s in its_steps if s.tool))
                    _add_edits(store, session_id, its_steps, row["start_ns"])


def _add_edits(store: Store, session_id: str, steps: Sequence[Step], start_ns: int | None) -> None:
    """A transcript has the traced edits too, which must not be counted again."""
    traced = Counter(totals.traced_edits(store, session_id))
    for step in steps:
        for edit in edits_in(step.tool or {}):
            # An edit whose span expired under format 1 is on record without its call's id.
            if twin := next((each for each in (edit, edit._replace(call_id=None)) if traced[each]), None):
                traced[twin] -= 1
            else:
                totals.add_edits(store, session_id, CountedBy.HERMES, time_of(step) or start_ns, None, [edit])
