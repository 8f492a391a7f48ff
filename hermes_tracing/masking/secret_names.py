"""What a name says about its value. Names are read as whole words, so ``tokenizer`` is not ``token``."""

import re
from enum import Enum, auto
from functools import lru_cache

STEMS = (
    "pass|pw|secret|token|key|cred|auth|bearer|cookie|jwt|sig|sess|code|identified"
    "|pk(?![a-z])|sk(?<![a-z]sk)(?![a-z])|sec(?![a-z])|priv(?![a-z])|pat(?![a-z])|tok(?![a-z])"
)
"""Every name that has a kind contains one of these."""
LONGEST_NAME = 80

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These match the end of a name, given as lower-case words with a space before each.
_PASSWORD = re.compile(r"(pass ?(word|wd|phrase|code)|secret|. (pass|pwd?)|(db|ssh|redis)(pass|pwd?))$")
_TOKEN = re.compile(
    r"(token|credentials?| authorization| bearer| cookie| jwt| secret (value|input)| key material"
    r"|(api|secret|private|access|encryption|signing|master|license|account|auth|client|app) ?key)$"
)
_POSSIBLE = re.compile(
    r" (key|auth|pass|pwd?|creds?|sig|signature|cookies|key data|\w*sessid)$"
    r"|(password|secret|token|api ?key|(secret|private|access) key)s?( \w+)?$"
)
_SHORT = re.compile(r" (pk|sk|sec|priv|pat|tok)$")
_PUBLIC = re.compile(
    r" (public|pub|cache|sort|primary|foreign|partition|idempotency|object|row|host|page) (key|token)$"
    r"| (ids?|name|file|path|dir|url|uri|endpoint|var|type|arn|ref|count|limit|prefix|pattern|re|env)$"
)


class NameKind(Enum):
    PASSWORD = auto()
    """A person may have chosen the value, so even a plain word can be the secret."""
    TOKEN = auto()
    """A program chose the value, so it is never a short word."""
    POSSIBLE = auto()
    """The name has other meanings too, so only a value that looks random is a secret."""
    FAINT = auto()
    """An abbreviation or an everyday word, so only a long value that is no hash or UUID is a secret."""


def kind_of(name: str) -> NameKind | None:
    return _kind_of(name) if len(name) <= LONGEST_NAME else None


@lru_cache(maxsize=2048)
def _kind_of(name: str) -> NameKind | None:
    words = "".join(f" {word.lower()}" for word in _WORD.findall(name))
    if _PUBLIC.search(words):
        return None
    if _PASSWORD.search(words):
        return NameKind.PASSWORD
    if _TOKEN.search(words):
        return NameKind.TOKEN
    if _POSSIBLE.search(words):
        return NameKind.POSSIBLE
    return NameKind.FAINT if _SHORT.search(words) else None
