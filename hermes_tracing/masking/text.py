"""Mask the secrets in one text, in linear time.

Hermes's list of secrets is the one to follow, but several of its patterns take time that grows with the
square of an unbroken token, or of the text, while holding the GIL. So it is shown only short stretches
with short tokens in them. Secrets that could outgrow those are masked first, by ``secret_forms``.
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
# A stretch goes on to the end of its line or its word if that is near, and always to the end of its token.
_REST = re.compile(rf".{{0,{_OVERLAP}}}+(?!.)|\S{{0,{_OVERLAP}}}+(?!\S)|[A-Za-z0-9_.-]*")
# The redactor skips its slowest patterns in a text that holds a URL. `secret_forms` does their work.
# It goes first, where no pattern can take it for the value of a name at the end of the text.
_LOOKS_LIKE_A_URL = "://\n"
_ESCAPED_BREAK = "\x1c\x1d\n"  # all white space to a pattern


def redact(text: str) -> str:
    text = _redact(text)
    return "\n".join(map(_redact_escaped_lines, text.split("\n"))) if "\\n" in text else text


def _redact_escaped_lines(line: str) -> str:
    """In JSON that was cut short or wrapped, the n of an escaped line break hides a key that follows it."""
    if "\\n" not in line:
        return line
    return _redact(line.replace("\\n", _ESCAPED_BREAK)).replace(_ESCAPED_BREAK, "\\n")


def _redact(text: str) -> str:
    return patterns.hide_parameters(_with_short_tokens(patterns.hide(text), _mask_between_dots))


def _mask_between_dots(token: str) -> str:
    """A dot lets a key begin in the middle of a token, which the redactor will not see."""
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
    # A token that was masked has lost its stand-in, and with it its middle.
    return _STAND_IN.sub(lambda match: middles[int(match[1])], short) if middles else short


def _in_stretches(text: str) -> str:
    """Each stretch follows the masked end of the last, so a secret that spans the two is still seen."""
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

    # Forced: an operator who lets the model see secrets has not asked for them in our files.
    return str(redact_sensitive_text(text, force=True))
