"""Mask PEM private keys, whole or cut short."""

import re

from hermes_tracing.masking.shapes import MASK

_EDGE = re.compile(r"-----(BEGIN|END)[A-Z ]{0,40}PRIVATE KEY(?: BLOCK)?-----")
_LINE = re.compile(r"(\\u[0-9a-fA-F]{4}|\\[^/])|(?:[A-Za-z0-9+/=]|\\/){40,}")
# Code that only mentions both edges has quotes or brackets between them.
_CODE = re.compile(r"""["'()]""")
_LONGEST_KEY = 16_000


def hide_key_lines(text: str) -> str:
    """Mask the base64 after a private key's BEGIN line, even if END is missing. JSON stays valid."""
    if "PRIVATE KEY" not in text:
        return text
    edges = list(_EDGE.finditer(text))
    pieces: list[str] = []
    done = 0
    for edge, following in zip(edges, [*edges[1:], None], strict=False):
        if edge[1] == "BEGIN":
            end = min(following.start() if following else len(text), edge.end() + _LONGEST_KEY)
            body = _LINE.sub(lambda match: match[1] or MASK, text[edge.end() : end])
            pieces += text[done : edge.end()], body
            done = end
    return "".join(pieces) + text[done:]


def hide_private_keys(text: str) -> str:
    if "PRIVATE KEY" not in text:
        return text
    text = hide_key_lines(text)
    pieces: list[str] = []
    done, begin = 0, None
    for edge in _EDGE.finditer(text):
        if edge[1] == "END" and begin and not _CODE.search(text, begin.end(), edge.start()):
            pieces += text[done : begin.start()], "[REDACTED PRIVATE KEY]"
            done = edge.end()
        begin = edge if edge[1] == "BEGIN" else None
    return "".join(pieces) + text[done:]
