"""Mask the secrets in one text, in linear time.

We use Hermes's redactor, but several of its patterns take quadratic time in the length of a token or of
the text, and hold the GIL meanwhile. So it is given the text in short stretches, with long tokens
shortened. Secrets that may be longer than that are masked first, by ``patterns``.
"""

import os
import re
from collections.abc import Callable

from hermes_tracing.masking import patterns

LONGEST_TOKEN = 192
STRETCH = 3000

_KEPT = LONGEST_TOKEN // 3
_OVERLAP = 500
_LONG_TOKEN = re.compile(rf"(?<![A-Za-z0-9_.-])[A-Za-z0-9_.-]{{{LONGEST_TOKEN},}}")
_MARK = f"x{os.urandom(4).hex()}x"
_STAND_IN = re.compile(rf"{_MARK}(\d+){_MARK}")
_DOT_BETWEEN_KEYS = re.compile(r"(?<!SG)\.")  # SendGrid's keys begin with "SG."
# A stretch extends to the end of its line or word if that is near, and always to the end of its token.
_REST = re.compile(rf".{{0,{_OVERLAP}}}+(?!.)|\S{{0,{_OVERLAP}}}+(?!\S)|[A-Za-z0-9_.-]*")
# The redactor skips its slowest patterns in a text that holds a URL. `patterns` covers those cases.
# This marker goes before the text. After it, a pattern could mistake it for the value of a trailing name.
_LOOKS_LIKE_A_URL = "://\n"
_ESCAPED_BREAK = "\x1c\x1d\n"  # the patterns treat these characters as white space


def redact(text: str) -> str:
    text = _redact(text)
    return "\n".join(map(_redact_escaped_lines, text.split("\n"))) if "\\n" in text else text


def _redact_escaped_lines(line: str) -> str:
    """In JSON that cannot be parsed, the "n" of an escaped line break would hide a key that follows it."""
    if "\\n" not in line:
        return line
    return _redact(line.replace("\\n", _ESCAPED_BREAK)).replace(_ESCAPED_BREAK, "\\n")


def _redact(text: str) -> str:
    return patterns.hide_parameters(_with_short_tokens(patterns.hide(text), _mask_between_dots))


def _mask_between_dots(token: str) -> str:
    """A key may begin after a dot in the middle of a token, in the part that shortening removes."""
    if "." not in token:
        return token
    return _with_short_tokens(_DOT_BETWEEN_KEYS.sub("\n", token), str).replace("\n", ".")


def _with_short_tokens(text: str, prepare: Callable[[str], str]) -> str:
    middles: list[str] = []

    def shorten(match: re.Match[str]) -> str:
        token = prepare(match[0])
        if len(token) < LONGEST_TOKEN:
            return token
        middles.append(token[_KEPT:-_KEPT])
        return f"{token[:_KEPT]}{_MARK}{len(middles) - 1}{_MARK}{token[-_KEPT:]}"

    short = _in_stretches(_LONG_TOKEN.sub(shorten, text))
    # Restore the middles. A masked token has lost its placeholder, so its middle stays out.
    return _STAND_IN.sub(lambda match: middles[int(match[1])], short) if middles else short


def _in_stretches(text: str) -> str:
    """Mask the text in overlapping stretches, so that a secret on a boundary is still found."""
    done = []
    tail, start = "", 0
    while start < len(text):
        rest = _REST.match(text, start + STRETCH)
        end = rest.end() if rest else len(text)
        hidden = _hermes_redact(_LOOKS_LIKE_A_URL + tail + text[start:end]).removeprefix(_LOOKS_LIKE_A_URL)
        done.append(hidden[:-_OVERLAP])
        tail, start = hidden[-_OVERLAP:], end
    return "".join(done) + tail


def _hermes_redact(text: str) -> str:
    from agent.redact import redact_sensitive_text

    # Mask even if Hermes's redaction is off. Letting the model see secrets does not mean we may save them.
    return str(redact_sensitive_text(text, force=True))
