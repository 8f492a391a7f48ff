"""Build a trajectory file from the parts of its last version that have not changed.

Masking and encoding a long history takes far longer than writing it. So we remember where each part of the
file lies, by a fingerprint of the value that it came from, and copy those bytes while the value is the same.
No text but its secrets stays in memory. A message that Hermes changes in place gets another fingerprint.
"""

import marshal
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hermes_tracing.util.files import Chunk

_BLOCK = 64
"""Messages are remembered in blocks of this many. Those after the last full block are remembered singly."""
_OPENING = b'  "messages": [\n    '
_SEPARATOR = b",\n    "
# Later versions also record which objects are shared, so equal values could give different bytes.
_MARSHAL_VERSION = 2

Encode = Callable[[Any], bytes]
Place = tuple[int, int, int]
"""Where a part starts and ends, and how many messages it holds."""


class Layout(NamedTuple):
    path: Path
    version: tuple[int, int, int]
    fields: dict[int, Place]
    messages_start: int
    messages: dict[int, Place]
    """These places count from ``messages_start``."""
    secrets: frozenset[str] = frozenset()
    """The values that are masked wherever they stand in the file."""


class Builder:
    """Add the messages first, since their count comes before them in the file. Then add the fields."""

    def __init__(self, earlier: Layout | None) -> None:
        self.message_count = 0
        self._earlier_fields: dict[int, Place] = {}
        self._earlier_messages: dict[int, Place] = {}
        self._data = self._message_data = memoryview(b"")
        if earlier and (data := _read_if_unchanged(earlier)):
            self._earlier_fields, self._earlier_messages = earlier.fields, earlier.messages
            self._data = memoryview(data)
            self._message_data = self._data[earlier.messages_start :]
        self._head = bytearray(b"{\n")
        self._fields: dict[int, Place] = {}
        self._parts: list[bytes | slice] = []
        self._messages: dict[int, Place] = {}
        self._next_start = 0

    def add_messages(self, messages: list[Any], encode: Encode) -> None:
        """``encode`` returns no bytes for a message that is to be left out."""
        in_blocks = len(messages) - len(messages) % _BLOCK
        for first in range(0, in_blocks, _BLOCK):
            self._add_part(messages[first : first + _BLOCK], encode)
        for message in messages[in_blocks:]:
            self._add_part([message], encode)

    def add_field(self, name: str, value: object, encode: Encode) -> None:
        key = _fingerprint((name, value))
        place = self._earlier_fields.get(key)
        self._head += f'  "{name}": '.encode()
        start = len(self._head)
        self._head += self._data[place[0] : place[1]] if place else encode(value)
        if key:
            self._fields[key] = start, len(self._head), 0
        self._head += b",\n"

    def chunks(self) -> Iterable[Chunk]:
        yield self._head + _OPENING
        for index, part in enumerate(self._parts):
            if index:
                yield _SEPARATOR
            yield self._message_data[part] if isinstance(part, slice) else part
        yield b"\n  ]\n}\n"

    def layout(self, path: Path, status: os.stat_result) -> Layout:
        return Layout(path, _version(status), self._fields, len(self._head) + len(_OPENING), self._messages)

    def _add_part(self, messages: list[Any], encode: Encode, *, remember: bool = True) -> None:
        key = _fingerprint(messages)
        start, count_before = self._next_start, self.message_count
        if place := self._earlier_messages.get(key):
            self._copy(*place)
        elif len(messages) > 1:
            for message in messages:
                self._add_part([message], encode, remember=False)
        elif data := encode(messages[0]):
            self._parts.append(data)
            self._advance(len(data), 1)
        if key and remember and self.message_count > count_before:
            self._messages[key] = start, self._next_start - len(_SEPARATOR), self.message_count - count_before

    def _copy(self, start: int, end: int, count: int) -> None:
        last = self._parts[-1] if self._parts else None
        # Neighbours are copied together, so that an unchanged history takes one system call.
        if isinstance(last, slice) and last.stop + len(_SEPARATOR) == start:
            self._parts[-1] = slice(last.start, end)
        else:
            self._parts.append(slice(start, end))
        self._advance(end - start, count)

    def _advance(self, size: int, count: int) -> None:
        self._next_start += size + len(_SEPARATOR)
        self.message_count += count


def _fingerprint(value: Any) -> int:
    """Zero for a value that is not plain data, which is then encoded on every write."""
    try:
        return hash(marshal.dumps(value, _MARSHAL_VERSION))
    except ValueError:
        return 0


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _read_if_unchanged(layout: Layout) -> bytes | None:
    with suppress(OSError), open(layout.path, "rb", buffering=0) as file:
        data = file.readall()
        if _version(os.fstat(file.fileno())) == layout.version:
            return data
    return None
