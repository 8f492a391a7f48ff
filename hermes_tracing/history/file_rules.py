"""What trajectory files say about a session where state.db is silent. docs/history.md lists these rules."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from hermes_tracing.hermes.session_files import Body, OldFile, local_time
from hermes_tracing.history.verdicts import Verdict, by_id_and_platform, time_in_id, unknown
from hermes_tracing.model.lineage import SessionType

USER, SUBAGENT, SPLIT = SessionType.USER, SessionType.SUBAGENT, SessionType.COMPRESSION_SPLIT
REVIEW = SessionType.REVIEW_AGENT

_ID_RESOLUTION = timedelta(seconds=1)

IsRecorded = Callable[[str | None], bool | None]
"""Whether state.db has this prompt for the session that a file holds; ``None`` if it cannot tell."""


def judge_mismatch(file: OldFile, body: Body, is_recorded: IsRecorded) -> Verdict | None:
    """For a file named for an id that has no row. ``None`` if it is simply the held session's transcript.

    Before 0.15, a review's file holds its parent's id, but so does a file that /new or /resume went on using.
    """
    named, started = time_in_id(file.named_id), local_time(file.session_start)
    if named and started and named + _ID_RESOLUTION <= started:
        return None  # a review is made after its parent's start, which it copies
    recorded = is_recorded(body.review_prompt or body.last_prompt)
    if recorded:
        return None
    is_younger = bool(named and started and named > started)
    mismatch = f"its file holds the id {file.held_id}"
    if not named and (body.review_prompt or recorded is False):
        return unknown(
            f"{mismatch}, but Hermes gives no review such a name, so it may be a copy", REVIEW, USER
        )
    if recorded is False and (is_younger or body.review_prompt):
        evidence = f"{mismatch}, it has no row in state.db, and that session never saw its last prompt"
        return Verdict(REVIEW, file.held_id, evidence)
    if body.review_prompt and (is_younger or not started):
        return Verdict(REVIEW, file.held_id, f"{mismatch}, it is younger, and it ends in a review's turn")
    if body.review_prompt or is_younger:
        return unknown(f"{mismatch}, as after a review but also after /resume", REVIEW, USER)
    return None


def judge_last_turn(file: OldFile, body: Body, is_recorded: IsRecorded) -> Verdict | None:
    """From 0.15 to 0.17, a review overwrites its parent's file. ``None`` if that did not happen."""
    recorded = is_recorded(body.review_prompt) if body.review_prompt else True
    if recorded is None:
        reason = f"the last turn in {file.name} reads like a review's, but its prompt may have been pasted"
        return unknown(reason, REVIEW, USER, parent_id=file.held_id)
    evidence = f"it overwrote {file.name}, whose last turn is a review's and is not in state.db"
    return None if recorded else Verdict(REVIEW, file.held_id, evidence)


class _Neighbour(NamedTuple):
    session_id: str
    body: Body
    born: datetime
    updated: datetime


class Neighbours:
    """The files of possible parents, arranged for the ways in which a child resembles one."""

    def __init__(self, files: Iterable[tuple[OldFile, Body]]) -> None:
        self._by_goal: dict[str, list[_Neighbour]] = defaultdict(list)
        self._by_start: dict[str | None, list[_Neighbour]] = defaultdict(list)
        self._eldest_by_exchange: dict[str | None, _Neighbour] = {}
        for file, body in files:
            born, updated = _born(file), local_time(file.last_updated)
            if born and updated:
                neighbour = _Neighbour(file.held_id, body, born, updated)
                self._by_start[file.session_start].append(neighbour)
                for goal in body.goals:
                    self._by_goal[goal].append(neighbour)
                if born <= self._eldest_by_exchange.get(body.exchange, neighbour).born:
                    self._eldest_by_exchange[body.exchange] = neighbour

    def delegators(self, file: OldFile, body: Body) -> set[str]:
        """Those that were at work as the session began, and delegated its first prompt."""
        began = local_time(file.session_start)
        return {
            each.session_id
            for each in self._by_goal.get(body.prompt or "", ())
            if began and each.session_id != file.held_id and each.born <= began <= each.updated
        }

    def predecessor(self, file: OldFile, body: Body) -> str | None:
        """Compression keeps the agent, and with it a start time that is exact to the microsecond."""
        born, started = time_in_id(file.held_id), local_time(file.session_start)
        updated = local_time(file.last_updated)
        if not (born and started and updated and started < born):
            return None
        # Two links of a chain can be born within one second, so the last writes decide their order.
        until = min(updated, born + _ID_RESOLUTION)
        earlier = [
            each
            for each in self._by_start.get(file.session_start, ())
            if each.session_id != file.held_id and each.born <= born and each.updated < until
        ]
        last = max(earlier, key=lambda each: each.updated, default=None)
        if last is None or last.body.last_prompt not in body.kept_prompts:
            return None
        # A prompt outlasts many compressions, and a session within one turn may have left no file.
        return last.session_id if last.body.last_reply in body.kept_replies else None

    def original(self, file: OldFile, body: Body) -> str | None:
        """An older session that opens with the same prompt and answer."""
        eldest = self._eldest_by_exchange.get(body.exchange) if body.exchange else None
        return eldest.session_id if eldest and eldest.session_id != file.held_id else None


def judge_file(file: OldFile, body: Body, neighbours: Neighbours) -> Verdict:
    """For a session that has no row, or whose row has lost its parent."""
    if verdict := by_id_and_platform(file.held_id, file.platform):
        return verdict
    if body.has_summary:
        if parent_id := neighbours.predecessor(file, body):
            evidence = (
                "its file has a summary, a later id, and its parent's start time, last prompt and reply"
            )
            return Verdict(SPLIT, parent_id, evidence)
        return unknown("it opens with a summary, but nothing on record shows of which session", SPLIT, USER)

    is_child = file.platform in ("subagent", "cron")
    if is_child or not (body.has_top_level_tools or body.is_dialogue):
        delegators = neighbours.delegators(file, body)
        if len(delegators) == 1:
            evidence = "its first prompt is a goal that its parent's file shows being delegated at that time"
            return Verdict(SUBAGENT, delegators.pop(), evidence)
        if delegators:
            return unknown(f"any of {', '.join(sorted(delegators)[:5])} may have delegated it", SUBAGENT)
        if is_child:
            return unknown("it ran as a child, but nothing on record shows whose", SUBAGENT, SPLIT)
        return unknown("it has one prompt, a subagent's tools and no row in state.db", USER, SUBAGENT)
    if original := neighbours.original(file, body):
        return unknown(f"it opens like {original}, and without a row in state.db it may be its branch", USER)
    sign = "tools that subagents are denied" if body.has_top_level_tools else "more than one turn"
    return Verdict(USER, None, f"its file shows {sign}, and no summary or copy of any session on record")


def _born(file: OldFile) -> datetime | None:
    return time_in_id(file.held_id) or local_time(file.session_start)
