"""``compress`` spans, and the new session that begins when compression changes an agent's id."""

from collections.abc import Callable
from typing import Any

from hermes_tracing.capture import features, own_files
from hermes_tracing.capture.agents import AgentState, identify
from hermes_tracing.capture.arguments import argument
from hermes_tracing.capture.turn import turn_of
from hermes_tracing.model import names
from hermes_tracing.model.lineage import Identity, SessionType
from hermes_tracing.model.spans import error_type_of
from hermes_tracing.recording.recorder import OpenSpan, Recorder
from hermes_tracing.util.guard import guard


class _Compression:
    def __init__(
        self, agent: Any, state: AgentState, recorder: Recorder, session: Identity, messages: list[Any]
    ) -> None:
        self._agent = agent
        self._state = state
        self._messages = list(messages)
        self._id_before = agent.session_id
        self._turn = turn_of(agent)
        attributes = {names.MESSAGES_BEFORE: len(messages)}
        if self._turn:
            self._turn.settle_model_call()
            self._turn.follow_session()
            with guard:
                # Hermes would never replace a long file of ours with its own, compacted one.
                if features.splits_when_compressed(agent) or not features.hermes_writes_file(agent):
                    own_files.save(agent, state, messages)
            self._span = self._turn.span.child(names.COMPRESS, attributes)
        else:
            session = recorder.segment_for_turn(session)
            self._span = OpenSpan(recorder, session, session.span_id, names.COMPRESS, attributes)

    def end(self, result: object, error: BaseException | None) -> None:
        messages = result[0] if isinstance(result, tuple) and isinstance(result[0], list) else None
        is_split = self._agent.session_id != self._id_before
        changed = messages is not None and messages != self._messages
        self._span.end(
            {
                names.COMPRESS_OUTCOME: "split" if is_split else "in_place" if changed else "unchanged",
                names.MESSAGES_AFTER: None if messages is None else len(messages),
                names.ERROR_TYPE: error_type_of(error) if error else None,
            }
        )
        if is_split:
            self._continue_in_new_session()
            # A turn writes the file as it ends. Without one we may have been given only part of the history,
            # which will do for a new file but must not replace a whole one.
            if not self._turn:
                own_files.save(self._agent, self._state, messages)

    def _continue_in_new_session(self) -> None:
        recorder = self._span.recorder
        split = Identity.new(
            self._agent.session_id,
            SessionType.COMPRESSION_SPLIT,
            source=recorder.source,
            parent=self._span.session,
            link=self._span.ref,
        )
        recorder.publish(split)
        identify(self._agent)
        if self._turn:
            self._turn.follow_session()


def wrap_compress(original: Callable[..., Any]) -> Callable[..., Any]:
    def compress(agent: Any, *args: Any, **kwargs: Any) -> Any:
        compression = None
        with guard:
            state = identify(agent)
            if state and state.recorder and state.session:
                messages = argument(args, kwargs, 0, "messages")
                compression = _Compression(agent, state, state.recorder, state.session, messages)
        if compression is None:
            return original(agent, *args, **kwargs)
        try:
            result = original(agent, *args, **kwargs)
        except BaseException as error:
            with guard:
                compression.end(None, error)
            raise
        with guard:
            compression.end(result, None)
        return result

    return compress
