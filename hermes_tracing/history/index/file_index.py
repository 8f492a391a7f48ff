"""The facts about each trajectory file, kept in the store so that a file is parsed only when it changes."""

import json
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from hermes_tracing.hermes.session_files import OldFile
from hermes_tracing.history.index import replays
from hermes_tracing.history.rules.verdicts import OVERWRITER_SUFFIX, born_at, local_iso
from hermes_tracing.model.values import clean_text
from hermes_tracing.store.schema import Store
from hermes_tracing.store.tables import record_rows, session_rows
from hermes_tracing.store.tables.record_rows import FileKey, FileState, Table
from hermes_tracing.store.tables.session_rows import Queue

# The kinds of key. A file is found by each id that it mentions, and by what a parent and child share.
ID, GOAL, PROMPT, START, EXCHANGE = "id ", "goal ", "prompt ", "start ", "exchange "


class FileIndex:
    def __init__(
        self, store: Store, home: Path, external: OldFile | None = None, *, ignores_backfill: bool = False
    ) -> None:
        """``external`` is a file from elsewhere, which replaces the home's file of the same name.

        With ``ignores_backfill``, the files that `backfill` stamped are read as if they had no keys.
        """
        self.folder = os.path.join(home, "sessions")
        self.external = external
        self.ignores_backfill = ignores_backfill
        self._store = store
        self._requeued: set[str] = set()

    def path(self, name: str) -> str:
        is_external = self.external and self.external.name == name
        return self.external.path if self.external and is_external else os.path.join(self.folder, name)

    def get(self, name: str) -> OldFile | None:
        row = record_rows.file(self._store, os.fsencode(name))
        if row is None or row[1] is FileState.UNUSABLE:
            return None
        return OldFile.unpacked(self.path(name), name, row[0], json.loads(row[2]))

    def problem(self, name: str) -> str | None:
        """Why the file cannot be used, if there is such a file."""
        row = record_rows.file(self._store, os.fsencode(name))
        return row[2] if row and row[1] is FileState.UNUSABLE else None

    def problems(self) -> dict[str, str]:
        names = sorted(map(os.fsdecode, record_rows.files_in_state(self._store, FileState.UNUSABLE)))
        return {name: self.problem(name) or "" for name in names}

    def with_key(
        self, key: str, active_at: str | None = None, *, without_row: bool = False
    ) -> Iterator[OldFile]:
        for name in record_rows.files_with_key(self._store, key, active_at, without_row):
            if file := self.get(os.fsdecode(name)):
                yield file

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
        for key in {replays.REPLAY + turn for turn in turns} - self._requeued:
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
