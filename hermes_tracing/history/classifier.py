"""One verdict for each session that state.db or a trajectory file knows of."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hermes_tracing.hermes.home import path_of
from hermes_tracing.hermes.session_files import Body, OldFile, Stamp, local_time
from hermes_tracing.hermes.state_db import Row
from hermes_tracing.hermes.transcripts import Opening
from hermes_tracing.history import file_rules, row_rules
from hermes_tracing.history.file_rules import IsRecorded, Neighbours
from hermes_tracing.history.records import Records
from hermes_tracing.history.verdicts import Verdict, time_in_id, unknown
from hermes_tracing.model.lineage import SessionType
from hermes_tracing.util import clock

LIVE_EVIDENCE = "it was traced as it ran"

_UNJUDGED = unknown("its file changed while it was being read")
_OVERWRITER_SUFFIX = "_review"


@dataclass(slots=True)
class Finding:
    session_id: str
    row: Row | None = None
    files: list[OldFile] = field(default_factory=list)
    """Those that hold its transcript, the one named for it first."""
    verdict: Verdict = _UNJUDGED
    stamp: Stamp | None = None
    is_last_turn_only: bool = False
    """A review: all that comes before the last turn of its file is its parent's."""
    overwritten_by: str | None = None
    """The review that wrote the file named for this session."""

    @property
    def file(self) -> OldFile | None:
        return self.files[0] if self.files else None

    @property
    def is_overwriter(self) -> bool:
        return self.is_last_turn_only and self.session_id == self.files[0].held_id + _OVERWRITER_SUFFIX

    @property
    def platform(self) -> str | None:
        return (self.row and self.row.source) or (self.files[0].platform if self.files else None)

    @property
    def model(self) -> str | None:
        return (self.row and self.row.model) or (self.files[0].model if self.files else None)

    @property
    def review_kind(self) -> str | None:
        body = self.files[0].body if self.is_last_turn_only else None
        return body.review_kind if body else None

    @property
    def start_ns(self) -> int | None:
        if self.row and self.row.started_at is not None:
            return int(self.row.started_at * clock.SECOND)
        # A file's session_start is its agent's: reviews copy it, splits keep it, and /resume leaves it stale.
        file = self.file
        noted = file and local_time(file.last_updated if self.is_overwriter else file.session_start)
        in_id = time_in_id(self.session_id)
        time = noted if noted and (not in_id or noted.replace(microsecond=0) == in_id) else in_id
        is_plausible = time and 1971 <= time.year <= 2250
        return round(time.timestamp() * 1_000_000) * 1000 if time and is_plausible else None


def classify(records: Records, files: Iterable[OldFile], live: Container[str]) -> dict[str, Finding]:
    """``live`` sessions were traced as they ran, and get no verdict here."""
    return _Classifier(records, live).run(files)


class _Classifier:
    def __init__(self, records: Records, live: Container[str]) -> None:
        self._records = records
        self._rows = records.rows
        self._live = live
        self._findings = {session_id: Finding(session_id, row) for session_id, row in self._rows.items()}

    def run(self, files: Iterable[OldFile]) -> dict[str, Finding]:
        for file in sorted(files, key=lambda file: (file.named_id != file.held_id, file.name)):
            self._place(file)
        open_cases = [
            finding
            for finding in self._findings.values()
            if finding.verdict is _UNJUDGED and finding.session_id not in self._live
        ]
        for finding in open_cases:
            finding.verdict = self._judge(finding)
        return self._findings

    def _place(self, file: OldFile) -> None:
        """Work out whose transcript a file is."""
        if stamp := file.stamp:
            finding = self._add(stamp.own_id, file)
            finding.stamp = finding.stamp or stamp
            finding.verdict = Verdict(
                SessionType(stamp.type), stamp.parent_id, stamp.evidence or LIVE_EVIDENCE
            )
            finding.is_last_turn_only = stamp.type == SessionType.REVIEW_AGENT and bool(stamp.parent_id)
            return
        body, is_recorded = file.body, self._is_recorded(file.held_id)
        assert body  # only stamped files are read in part
        if is_misnamed(file):
            has_row = file.named_id in self._rows
            if verdict := None if has_row else file_rules.judge_mismatch(file, body, is_recorded):
                self._add_review(file.named_id, file, verdict)
            else:
                self._add(file.held_id, file)
            return
        finding = self._add(file.held_id, file)
        if verdict := file_rules.judge_last_turn(file, body, is_recorded):
            finding.overwritten_by = file.held_id + _OVERWRITER_SUFFIX
            if file.held_id not in self._live:  # or else its reviews may be known under their own ids
                self._add_review(finding.overwritten_by, file, verdict)

    def _add(self, session_id: str, file: OldFile) -> Finding:
        finding = self._findings.get(session_id) or self._findings.setdefault(session_id, Finding(session_id))
        finding.files.append(file)
        return finding

    def _add_review(self, session_id: str, file: OldFile, verdict: Verdict) -> None:
        finding = self._add(session_id, file)
        finding.verdict, finding.is_last_turn_only = verdict, True

    def _is_recorded(self, session_id: str) -> IsRecorded:
        row = self._rows.get(session_id)
        return lambda prompt: self._records.has_prompt(row, prompt) if row and prompt else None

    def _judge(self, finding: Finding) -> Verdict:
        row, file = finding.row, finding.file
        if row is None:
            assert file and file.body
            return file_rules.judge_file(file, file.body, self._all_neighbours)
        verdict = row_rules.judge_row(row, self._rows.get(row.parent_id or ""), self)
        if verdict.parent_id is None and verdict.type in (None, SessionType.USER) and file and file.body:
            return self._with_file(verdict, file, file.body)
        return verdict

    def _with_file(self, verdict: Verdict, file: OldFile, body: Body) -> Verdict:
        """Pruning blanks the parent in a row, but leaves the parent's file behind."""
        by_file = file_rules.judge_file(file, body, self._rowless_neighbours)
        if by_file.parent_id:
            is_possible = (
                by_file.type is SessionType.SUBAGENT if verdict.type else by_file.type in verdict.candidates
            )
            return by_file if is_possible else verdict
        # A file can show that a session was no subagent, but not that it was no branch.
        is_cleared = by_file.type is SessionType.USER and verdict.candidates == (
            by_file.type,
            SessionType.SUBAGENT,
        )
        return by_file if is_cleared else verdict

    def was_filled_with_a_copy(self, row: Row) -> bool:
        return self._records.was_filled_with_a_copy(row)

    def opening(self, row: Row) -> Opening:
        # Saves a query for most roots. A file with a summary may have got it from compaction in place.
        file = self._findings[row.id].file
        if row.parent_id is None and file and file.body and file.body.exchange and not file.body.has_summary:
            return Opening._make(file.body[:4])
        return self._records.opening(row)

    def goals(self, row: Row) -> list[str]:
        file = self._findings[row.id].file
        return file.body.goals if file and file.body and file.body.goals else self._records.goals(row)

    @cached_property
    def _all_neighbours(self) -> Neighbours:
        return self._neighbours(self._findings.values())

    @cached_property
    def _rowless_neighbours(self) -> Neighbours:
        return self._neighbours(finding for finding in self._findings.values() if finding.row is None)

    def _neighbours(self, findings: Iterable[Finding]) -> Neighbours:
        files = [
            file
            for finding in findings
            # The children of a session that was traced were traced too.
            if not finding.is_last_turn_only and not (finding.stamp and not finding.stamp.evidence)
            for file in finding.files
        ]
        return Neighbours((file, body) for file in files if (body := self._records.body(file)))


def is_misnamed(file: OldFile) -> bool:
    return file.named_id != file.held_id and file.name != path_of(Path(), file.held_id).name
