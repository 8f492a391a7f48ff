"""Find a secret after a label in Markdown or in a sentence, such as ``**API key (staging):** ...``."""

import re

from hermes_tracing.masking.secret_names import NameKind, kind_of
from hermes_tracing.masking.shapes import JUDGED_LENGTH, Place, is_expression, is_secret

_SIGN = r"(?:[ ]?[:=]|[ ]{1,40}(?:is:?|was|->|[-|\u2013\u2014\u2192])(?=\s))"
_LINK = re.compile(
    rf"""[*_`]{{0,3}}
    (?P<aside>[ ]\([^()\n]{{1,60}}\)
      | [ ](?:for|of|to|on|in)(?:[ ][\w.@'-]{{1,40}}){{1,4}}?(?=\*{{0,3}}{_SIGN}))?
    [*_]{{0,3}} (?P<sign>{_SIGN})? [*_]{{0,3}}
    \s{{1,40}} (?:```\w{{0,12}}\s{{1,40}})? (?P<quote>[*`"'\u201c]{{1,3}})?""",
    re.VERBOSE,
)
_VALUE = re.compile(r"""[^\s"'`*|\\<>\u201d]*+""")
_CLOSING = ",;.:!?)]}"
_WORD_BEFORE = re.compile(r"([A-Za-z]{1,20}) \Z")
_SHORTEST = 6


def labelled_secret(text: str, position: int, lead: str, name: str) -> Place | None:
    """The label's last word is ``name``, which follows ``lead`` and ends at ``position``."""
    link = _LINK.match(text, position)
    if not link or "public" in (link["aside"] or "").lower():
        return None
    if "\n" in link[0] and not link["sign"]:
        return None
    value = _value_at(text, link.end(), link.end() + JUDGED_LENGTH)
    if len(value) < _SHORTEST or is_expression(value):
        return None
    # Sentences are full of these words, so a value without a digit is taken for part of the sentence.
    has_digit = any(map(str.isdigit, value))
    if not (has_digit or link["quote"]):
        return None
    before = _WORD_BEFORE.search(lead[-21:])
    kind = kind_of(f"{before[1]} {name}" if before and name.isalpha() else name)
    if kind is NameKind.POSSIBLE:
        kind = NameKind.POSSIBLE if link["aside"] and link["sign"] else NameKind.FAINT
    elif kind is NameKind.TOKEN or (kind is NameKind.PASSWORD and not (has_digit and _is_set_apart(link))):
        kind = NameKind.POSSIBLE
    if not (kind and is_secret(kind, value)):
        return None
    return link.end(), link.end() + len(_value_at(text, link.end(), len(text)))


def _is_set_apart(link: re.Match[str]) -> bool:
    """Whether the value is clearly the label's own, and not just the next word."""
    return bool(link["sign"] and (link["quote"] or (link["aside"] and ":" in link["sign"])))


def _value_at(text: str, start: int, limit: int) -> str:
    value = _VALUE.match(text, start, limit)
    return value[0].rstrip(_CLOSING) if value else ""
