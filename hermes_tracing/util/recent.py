"""Caches of limited size, for processes that run for months."""

import sys
from collections import OrderedDict
from contextlib import suppress
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_ENTRY_BYTES = 100


class Recent(Generic[K, V]):
    """A least-recently-used cache. It takes no lock, so a fork or a signal cannot deadlock it."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[K, V] = OrderedDict()

    def get(self, key: K) -> V | None:
        try:
            self._entries.move_to_end(key)
            return self._entries[key]
        except KeyError:
            return None

    def put(self, key: K, value: V) -> None:
        self._entries[key] = value
        if len(self._entries) > self._capacity:
            with suppress(KeyError):
                self._entries.popitem(last=False)


class RecentTexts(Generic[K]):
    """Keeps the most recently used texts, within ``max_bytes`` plus the size of the two largest.

    It has two generations and drops the older one at once, so a byte count spoiled by a race is soon reset.
    """

    def __init__(self, max_bytes: int) -> None:
        self._generation_bytes = max_bytes // 2
        self._older: dict[K, str] = {}
        self._newer: dict[K, str] = {}
        self._newer_bytes = 0

    def get(self, key: K) -> str | None:
        text = self._newer.get(key)
        if text is None and (text := self._older.get(key)) is not None:
            self.put(key, text)
        return text

    def put(self, key: K, text: str) -> None:
        if self._newer_bytes >= self._generation_bytes:
            self._older, self._newer, self._newer_bytes = self._newer, {}, 0
        self._newer[key] = text
        self._newer_bytes += sys.getsizeof(text) + _ENTRY_BYTES
