"""A stand-in for a session whose lineage is not known yet, because state.db cannot be read.

The session's trace id and span id are reserved on disk, so that its turns can be recorded at once. Its own
span is held back. Whoever later publishes the session uses the reserved ids, which joins the turns to it.
"""

from dataclasses import replace
from functools import cached_property

from hermes_tracing.model import names
from hermes_tracing.model.lineage import Identity
from hermes_tracing.model.spans import SpanRef
from hermes_tracing.model.values import Attributes


class PendingIdentity(Identity):
    """It runs as a root conversation, but claims no lineage in spans or files until it is settled."""

    is_settled = False

    def settle(self, final: Identity) -> None:
        """Become the published identity. This is done in place, because agents keep this object."""
        vars(self).update(vars(final), shared_attributes=final.shared_attributes, is_settled=True)

    @cached_property
    def shared_attributes(self) -> Attributes:
        return {names.SESSION_ID: self.session_id}

    def file_keys(self) -> dict[str, str | None]:
        return super().file_keys() if self.is_settled else {}

    def has_outlived_its_trace(self) -> bool:
        # Starting a new segment would publish the lineage.
        return self.is_settled and super().has_outlived_its_trace()


def with_reserved_ids(identity: Identity, reserved: Identity) -> Identity:
    """Give a session the ids that its turns already refer to. A parent in another trace becomes a link."""
    if identity.parent_span_id and identity.trace_id != reserved.trace_id:
        link = SpanRef(identity.trace_id, identity.parent_span_id)
        identity = replace(identity, parent_span_id=None, links=(link,), trace_start_ns=reserved.start_ns)
    return replace(identity, trace_id=reserved.trace_id, span_id=reserved.span_id)
