"""Line a transcript up with the history before it, to find what Hermes wrote a second time.

Compression writes the history's first few messages, a summary, and its last few messages. A branch writes all
of them. People repeat themselves, so equal text alone does not make a copy: it must also be in one of those
places, or have the original's id or timestamp.
"""

from collections.abc import Hashable, Sequence

from hermes_tracing.hermes.transcripts import OPENING_MESSAGES, PROMPT, REPLY, SUMMARY, Entry
from hermes_tracing.history.rules.copies import Originals, fingerprint
from hermes_tracing.util import clock

# The copies that one compression writes are stored within this time of each other.
_AT_ONCE_NS = clock.SECOND // 20
_COMPARED_CHARACTERS = 8


def mark_copies(entries: Sequence[Entry], earlier: Sequence[Entry] = (), *, is_split: bool = False) -> bool:
    """Returns whether the history is whole: nothing is missing between it and what each compression kept.

    ``earlier`` are the parent's marked entries. Whether an original was undone is taken from its last copy:
    Hermes undoes only that one, and from 0.22 marks the earlier ones as if they were undone.
    """
    alignment = _Alignment([each for each in entries if _is_step(each) or each.role == SUMMARY], earlier)
    is_whole = alignment.run(is_split)
    for entry in entries:
        if original := alignment.originals.get(entry):
            entry.original = original = original.original or original
            entry.is_copy, original.is_undone = True, entry.is_undone
            original.text = original.text or entry.text
            original.answered_ns = original.answered_ns or entry.answered_ns
    # A prompt that compression restated is undone through that restatement.
    prompts = {each.key: each for each in (*earlier, *entries) if _is_prompt(each) and not each.is_copy}
    for key, restated in {each.key: each for each in entries if each.is_injected}.items():
        if restated.is_undone and key in prompts:
            prompts[key].is_undone = True
    return is_whole


class _Alignment:
    def __init__(self, steps: list[Entry], earlier: Sequence[Entry]) -> None:
        self.originals: dict[Entry, Entry] = {}
        self._steps = steps
        self._history = [each for each in earlier if _is_step(each) and not each.is_copy]
        self._identity: dict[Entry, Hashable] = {each: fingerprint(each) for each in (*self._history, *steps)}
        self._link_by_id_or_time()
        self._certain = set(self.originals)
        self._copied = set(self.originals.values())
        self._link_calls(earlier)

    def run(self, is_split: bool) -> bool:
        steps, is_whole = self._steps, True
        live = self._live()
        position = self._head_length(steps, live)
        self._link(steps[:position], live)
        if is_split and all(each.role != SUMMARY for each in steps[:OPENING_MESSAGES]):
            length = self._link_tail(position, live[position:])
            position, is_whole = position + length, bool(length)
        since_summary: list[Entry] = []
        while position < len(steps):
            step, position = steps[position], position + 1
            if step.role != SUMMARY:
                since_summary.append(step)
                continue
            self._link_head(since_summary)
            length = self._link_tail(position, self._live())
            is_whole &= bool(length)
            position, since_summary = position + length, []
        return is_whole

    def _link_by_id_or_time(self) -> None:
        firsts: dict[Hashable, Entry] = {}
        for entry in (*self._history, *self._steps):
            if uid := entry.message.get("message_uid"):  # From 0.22. It stays even if the text is changed.
                mark: Hashable = str(uid), self._identity[entry] if entry.tool else entry.role
            elif entry.role == PROMPT and entry.time_ns and entry.time_ns % clock.SECOND:
                # With a time this exact, the start is enough. A copy may have lost an image or a secret.
                mark = entry.time_ns, entry.text[:_COMPARED_CHARACTERS]
            else:
                mark = entry.time_ns and (entry.time_ns, self._identity[entry])
            first = firsts.setdefault(mark, entry) if mark and entry.role != SUMMARY else entry
            if first.message is not entry.message:  # One reply may make the same call twice.
                self.originals[entry], self._identity[entry] = first, self._identity[first]

    def _link_calls(self, earlier: Sequence[Entry]) -> None:
        """A call's id and arguments identify it anywhere, even if its copy is masked or shortened."""
        inherited = Originals(each for each in earlier if each.tool)
        firsts: dict[Hashable, Entry] = {}
        for entry in (each for each in self._steps if each.tool):
            first = firsts.setdefault(self._identity[entry], entry)
            if original := inherited.claim(entry) or (first is not entry and first.is_compacted and first):
                self.originals.setdefault(entry, original)
                self._identity[entry] = fingerprint(original)

    def _live(self) -> list[Entry]:
        return [each for each in self._history if not each.is_undone or each in self._copied]

    def _head_length(self, steps: Sequence[Entry], live: Sequence[Entry]) -> int:
        pairs = enumerate(zip(steps, live, strict=False))
        differing = (index for index, (step, old) in pairs if not self._is_same(step, old))
        return next(differing, min(len(steps), len(live)))

    def _link_head(self, steps: list[Entry]) -> None:
        """``steps`` lead up to a summary. Those that are no copies join the history."""
        live = self._live()
        live += [each for each in steps if not each.is_undone or each in self._copied]
        has_ids = all(each.message.get("message_uid") for each in steps)  # which have settled it already
        for length in range(0 if has_ids else min(len(steps), len(live) // 2, OPENING_MESSAGES), 0, -1):
            if self._head_length(steps[-length:], live) == length:
                self._link(steps[-length:], live)
                break
        self._history += [each for each in steps if each not in self.originals]

    def _link_tail(self, start: int, live: list[Entry]) -> int:
        """Link the steps from ``start`` that repeat the end of the history, and return how many they are."""
        tail: list[Entry] = []
        remaining, length = iter(live), 0
        newest_ns = self._steps[start - 1].time_ns if start else None
        for step in self._steps[start:]:
            is_late = bool(newest_ns and step.time_ns and step.time_ns > newest_ns + _AT_ONCE_NS)
            if 0 < length == len(tail) and is_late and step not in self._certain:
                break
            # The tail may have lost messages, so it need only have the history's order.
            if not any(self._is_same(step, old) for old in remaining):
                break
            tail.append(step)
            newest_ns = max(newest_ns or 0, step.time_ns or 0)
            if self._is_same(step, live[-1]):
                length = len(tail)
        tail, backwards = tail[: length or None], reversed(live)
        for step in reversed(tail):
            self._link([step], [next(old for old in backwards if self._is_same(step, old))])
        return len(tail)

    def _link(self, copies: Sequence[Entry], originals: Sequence[Entry]) -> None:
        for copy, original in zip(copies, originals, strict=False):
            if copy is not original:
                self.originals.setdefault(copy, original)

    def _is_same(self, one: Entry, other: Entry) -> bool:
        return self._identity[one] == self._identity[other]


def _is_prompt(entry: Entry) -> bool:
    return entry.role == PROMPT and not entry.is_injected


def _is_step(entry: Entry) -> bool:
    return bool(entry.tool) or entry.role == REPLY or _is_prompt(entry)
