"""Remember the secrets that were found in one document, to hide them where nothing else gives them away."""

import re
from collections.abc import Iterable
from typing import Any

from hermes_tracing.masking.shapes import MASK, looks_random

MAX_KNOWN = 256
"""Each one is searched for in every text, so a limit keeps the time linear."""

# Without quotes or backslashes, a value is spelled the same inside JSON, and replacing it leaves that valid.
_PLAIN = re.compile(r"[!#-\[\]-~]{7,}")
_CHOSEN = re.compile(r"(?=.*[A-Za-z]{2})(?=.*\d).*")


class KnownSecrets:
    """Plain words and numbers are left out, since they are likely to mean something else in another place."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values = set(values)

    def add(self, secret: str) -> None:
        words = secret.split()
        for word in (each.strip("*;,") for each in words):
            if len(self.values) >= MAX_KNOWN:
                return
            if _PLAIN.fullmatch(word) and (looks_random(word) or (len(words) == 1 and _is_chosen(word))):
                self.values.add(word)

    def hidden_in(self, data: Any) -> Any:
        """JSON data with the known secrets masked."""
        if not self.values:
            return data
        if isinstance(data, list):
            return [self.hidden_in(item) for item in data]
        if isinstance(data, dict):
            hidden: dict[str, Any] = {}
            for key, item in data.items():
                hidden[unused_key(self.hidden_in(key), hidden)] = self.hidden_in(item)
            return hidden
        if isinstance(data, str):
            # The longest first, because one may contain another.
            for value in sorted(filter(data.__contains__, self.values), key=len, reverse=True):
                data = data.replace(value, MASK) if looks_random(value) else _as_word(value).sub(MASK, data)
        return data


def unused_key(key: str, fields: dict[str, Any]) -> str:
    """Two different keys may look the same once they are masked."""
    while key in fields:
        key += f" ({len(fields)})"
    return key


def _is_chosen(word: str) -> bool:
    return bool(_CHOSEN.match(word[:40]))


def _as_word(value: str) -> re.Pattern[str]:
    return re.compile(rf"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])){re.escape(value)}(?![A-Za-z0-9])")
