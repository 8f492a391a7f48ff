"""Store the facts about each trajectory file, so that it is parsed only when it changes."""

import json
import os
from collections.abc import Collection
from pathlib import Path

from hermes_tracing.hermes.session_files import OldFile
from hermes_tracing.history.files import Files
from hermes_tracing.history.index import replays
from hermes_tracing.history.rules.keys import EXCHANGE, GOAL, ID, PROMPT, REPLAY, START
from hermes_tracing.history.rules.verdicts import OVERWRITER_SUFFIX, born_at, local_iso
from hermes_tracing.model.values import clean_text
from hermes_tracing.store.reading.files import FileState
from hermes_tracing.store.schema import Store
from hermes_tracing.store.tables import record_rows, session_rows
from hermes_tracing.store.tables.record_rows import FileKey, Table
from hermes_tracing.store.tables.session_rows import Queue


class FileIndex(Files):
    def __init__(
        self, store: Store, home: Path, external: OldFile | None = None, *, ignores_backfill: bool = False
    ) -> None:
        """With ``ignores_backfill``, the files that `backfill` stamped are read as if they had no keys."""
        super().__init__(store, home, external)
        self.ignores_backfill = ignores_backfill
        self._requeued: set[str] = set()

    def put(self, file: OldFile) -> None:
        """Store a file's facts, and queue the sessions that the change may affect."""
        self.remove(file.name)
        if self.ignores_backfill and file.stamp and file.stamp.evidence:
            file = file._replace(stamp=None)
        if file.stamp is None:
            state = FileState.UNSTAMPED
        else:
            state = (
                FileState.BACKFILLED_HEAD_ONLY if file.stamp.evidence and not file.body else FileState.STAMPED
            )
        facts = json.dumps(file.packed(), separators=(",", ":"))
        record_rows.put_file(self._store, file.encoded_name, file.version, state, facts)
        record_rows.add_keys(self._store, _keys(file))
        self.requeue_around(file)

    def put_problem(self, name: str, version: str, problem: str) -> None:
        self.remove(name)
        record_rows.put_file(self._store, os.fsencode(name), version, FileState.UNUSABLE, problem)

    def remove(self, name: str) -> None:
        if old := self.get(name):
            record_rows.remove_keys(self._store, _keys(old))
            self.requeue_around(old)
        record_rows.remove(self._store, Table.FILES, os.fsencode(name))

    def requeue_around(self, file: OldFile) -> None:
        affected = _ids_in(file)
        if not file.stamp and file.body and file.body.review_prompt:
            affected.add(file.held_id + OVERWRITER_SUFFIX)
        affected.update(record_rows.untraced_children(self._store, file.held_id))
        if body := file.body:
            shared = {START + (file.session_start or ""), EXCHANGE + (body.exchange or "")}
            # Each key is followed only once in a scan: a file that arrives later queues its own session.
            for key in shared.union(PROMPT + goal for goal in body.goals) - self._requeued:
                affected.update(record_rows.sessions_with_key(self._store, key))
                self._requeued.add(key)
        session_rows.enqueue(self._store, Queue.TO_JUDGE, affected)
        self.requeue_reviews_of(replays.turns_offered_by(file))

    def requeue_reviews_of(self, turns: Collection[str]) -> None:
        """Queue the reviews that replayed a conversation up to one of these turns."""
        if not turns or replays.newest_review(self._store) is None:
            return  # Most homes have no such review, and one query is cheaper than one for each turn.
        for key in {REPLAY + turn for turn in turns} - self._requeued:
            for review in list(self.with_key(key)):
                self._requeued.add(key)
                self.requeue_around(review)

    def end_scan(self) -> None:
        """Call this before the queued sessions are classified, so that a later change queues them again."""
        self._requeued.clear()


def _ids_in(file: OldFile) -> set[str]:
    return {file.stamp.own_id} if file.stamp else {file.held_id, clean_text(file.named_id)}


def _keys(file: OldFile) -> list[FileKey]:
    name, body = file.encoded_name, file.body
    keys = [FileKey(ID + each, "", name, "", each) for each in _ids_in(file)]
    # The children of a session that was traced were traced too, so its file is never searched for a parent.
    if body and not (file.stamp and not file.stamp.evidence):
        texts = [GOAL + goal for goal in body.goals]
        shared = ((PROMPT, body.prompt), (START, file.session_start), (EXCHANGE, body.exchange))
        texts += [kind + value for kind, value in shared if value]
        born = born_at(file)
        times = born.isoformat() if born else "", local_iso(file.last_updated) or ""
        keys += [FileKey(text, times[0], name, times[1], file.held_id) for text in texts]
        keys += replays.file_keys(file)
    return keys
