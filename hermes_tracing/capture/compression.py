"""``compress`` spans, and the new session that begins when compression changes an agent's id."""

from collections.abc import Callable
from typing import Any

from hermes_tracing.capture import features, own_files, served_sessions
from hermes_tracing.capture.agents import TracedSession, has_adopted_its_session, identify
from hermes_tracing.capture.arguments import argument
from hermes_tracing.capture.routes import route_of
from hermes_tracing.capture.turn import turn_of
from hermes_tracing.model import names
from hermes_tracing.model.lineage import Identity, SessionType
from hermes_tracing.model.spans import error_type_of
from hermes_tracing.recording.recorder import OpenSpan, running_step
from hermes_tracing.util.guard import guard


class _Compression:
    def __init__(self, agent: Any, traced: TracedSession, messages: list[Any]) -> None:
        self._agent = agent
        self._messages = list(messages)
        self._id_before = agent.session_id
        self._turn = turn_of(agent)
        attributes = {names.MESSAGES_BEFORE: len(messages)}
        if self._turn:
            self._turn.end_model_call()
            self._turn.follow_session()
            with guard:
                # Save the full history first, except where Hermes will write this same file afterwards.
                # It never replaces a file with a shorter transcript, so ours would block its writes.
                if features.splits_when_compressed(agent) or not features.hermes_writes_file(agent):
                    own_files.save(agent, traced, messages)
            self.span = self._turn.span.child(names.COMPRESS, attributes)
        else:
            session = traced.recorder.segment_for_turn(traced.session)
            self.span = OpenSpan(traced.recorder, session, session.span_id, names.COMPRESS, attributes)
            served_sessions.remember(session.session_id, self.span, route_of(agent))

    def end(self, result: object, error: BaseException | None) -> None:
        messages = result[0] if isinstance(result, tuple) and isinstance(result[0], list) else None
        outcome = self._outcome(messages)
        self.span.end(
            {
                names.COMPRESS_OUTCOME: outcome,
                names.MESSAGES_AFTER: None if messages is None else len(messages),
                names.ERROR_TYPE: error_type_of(error) if error else None,
            }
        )
        if outcome == "split":
            self._publish_split()
        if self._turn:
            self._turn.is_compacted |= outcome != "unchanged"
            self._turn.follow_session()
        elif outcome == "split" and (traced := identify(self._agent)):
            # A turn saves the file when it ends. Outside a turn, `messages` may be only part of the history,
            # which is enough for a new session's file but must not replace an existing one.
            own_files.save(self._agent, traced, messages)

    def _outcome(self, messages: list[Any] | None) -> str:
        if self._agent.session_id != self._id_before:
            return "adopted" if has_adopted_its_session(self._agent) else "split"
        return "in_place" if messages is not None and messages != self._messages else "unchanged"

    def _publish_split(self) -> None:
        recorder = self.span.recorder
        split = Identity.new(
            self._agent.session_id,
            SessionType.COMPRESSION_SPLIT,
            source=recorder.source,
            parent=self.span.session,
            link=self.span.ref,
        )
        recorder.publish(split)


def wrap_compress(original: Callable[..., Any]) -> Callable[..., Any]:
    def compress(self: Any, *args: Any, **kwargs: Any) -> Any:
        compression = None
        with guard:
            if traced := identify(self):
                compression = _Compression(self, traced, argument(args, kwargs, 0, "messages"))
        if compression is None:
            return original(self, *args, **kwargs)
        token = running_step.set(compression.span)
        try:
            result = original(self, *args, **kwargs)
        except BaseException as error:
            with guard:
                compression.end(None, error)
            raise
        finally:
            running_step.reset(token)
        with guard:
            compression.end(result, None)
        return result

    return compress
