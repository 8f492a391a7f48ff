"""Patterns for private keys, JWTs, URL credentials, and values assigned to names such as ``password``.

Every pattern here passes over a text once. They cover what Hermes's redactor finds only slowly, only in
some releases, or not at all. No group is possessive, because Python before 3.11.5 matches those wrongly.
"""

import re
import string
from collections.abc import Iterator

MASK = "***"

_SECRET_NAME = re.compile(
    r"(api[ _.-]?key|(private|secret|access)[_-]?key|token|secret(_value|_input)?|key_material"
    r"|passw(or)?d|passphrase|credentials?|authorization|bearer|cookie)$",
    re.IGNORECASE,
)
_SETTING_WORD = r"api[ _.-]?key|token|secret|passw(?:or)?d|credential"
_SETTING_NAME = re.compile(_SETTING_WORD, re.IGNORECASE)
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_.-"
_REST_OF_NAME = re.compile(
    rf"(?=[abckpst])(?:{_SETTING_WORD}|auth|key|passphrase|bearer|cookie)[a-z0-9_.-]*+",
    re.IGNORECASE,
)
_SEPARATOR = re.compile(r"""\\?["']\s*+:\s*+|[ \t]*+[=:][ \t]*+""")
# What may come before a name at the start of a line: a file name or line number, or a diff or comment marker.
_MARGIN = re.compile(r"[ \t]*+(?:\S*[ \t]*+[|:]|\d++\t)?[ \t+#;>/]*+(?:(?:export|-)[ \t]++)?", re.IGNORECASE)
# An INI-style value: a single word that ends the line and does not look like code.
_LONE_WORD = re.compile(
    r"(?!(?:[a-z]*+[._][a-z._]*+|None|True|False)(?!\S))[^\s()\[\]{}]{1,4000}+[ \t]*+(?![^\r\n])"
)
_QUOTED = re.compile(r"""(\\")(?:[^"\\]++|\\[^"])+\\"|(")(?:[^"\\]++|\\.)+"|(')[^'\n]++\'""", re.DOTALL)
# An ampersand ends the value only where another parameter follows.
_BARE = re.compile(r"(?:(?:Bearer|Basic|Digest|Token) )?(?:[^\s&]++|&(?![\w.-]{1,100}+=|&|\s))+")
_LOOKUP = re.compile(r"""["']?(?:os\.(?:getenv|environ)|process\.env|\$ENV\{)""")

_PARAMETERS = r"(?:\w{0,20}(?:token|secret|password)|api_?key|auth|jwt|session|key|code|(?:x-amz-)?signature)"
_QUERY_VALUE = re.compile(rf"""([?&]{_PARAMETERS}=)[^\s&#"'<>]++""", re.IGNORECASE)
_FIRST_FORM_VALUE = re.compile(rf"\A(\s*+{_PARAMETERS}=)[^\s&]++(?=&)", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*+:)[^\s/]+(?=@)")
_HEADER_VALUE = re.compile(
    r"""(authorization:\s*+(?:bearer|basic|digest|token)\s++)[^\s"']++""", re.IGNORECASE
)
_COOKIES = re.compile(r"""(cookie:[ \t]*+)[\w.-]{1,200}+=(?:[^\r\n"']++|(?<==)"[^\s";]*+")*""", re.IGNORECASE)
_JWT = re.compile(r"(eyJ)[A-Za-z0-9_-]{10,}+(?:={0,2}\.[A-Za-z0-9_-]{4,}+){0,2}")
_KEY_EDGE = re.compile(r"-----(BEGIN|END)[A-Z ]{0,40}PRIVATE KEY(?: BLOCK)?-----")
_KEY_LINE = re.compile(r"(\\u[0-9a-fA-F]{4}|\\[^/])|(?:[A-Za-z0-9+/=]|\\/){40,}")
_LONGEST_KEY = 16_000


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name[-16:]) is not None


def hide(text: str) -> str:
    text = _hide_whole_keys(hide_key_lines(text))
    # Find all secrets before masking any, because one value may overlap the name that identifies the next.
    found = [
        (match.end(1), match.end(), MASK)
        for form in (_HEADER_VALUE, _COOKIES, _URL_PASSWORD, _JWT)
        for match in form.finditer(text)
    ]
    pieces: list[str] = []
    done = 0
    for start, end, mask in sorted([*found, *_assigned_values(text)]):
        if start >= done:
            pieces += text[done:start], mask
        done = max(done, end)
    return "".join(pieces) + text[done:]


def hide_parameters(text: str) -> str:
    """Mask secrets in queries and form bodies. Call it last, as a value may overlap another secret's name."""
    if "=" not in text:
        return text
    return _FIRST_FORM_VALUE.sub(rf"\1{MASK}", _QUERY_VALUE.sub(rf"\1{MASK}", text))


def hide_key_lines(text: str) -> str:
    """Mask the base64 after a private key's BEGIN line, even if END is missing. JSON stays valid."""
    if "PRIVATE KEY" not in text:
        return text
    edges = list(_KEY_EDGE.finditer(text))
    pieces: list[str] = []
    done = 0
    for edge, following in zip(edges, [*edges[1:], None], strict=False):
        if edge[1] == "BEGIN":
            end = min(following.start() if following else len(text), edge.end() + _LONGEST_KEY)
            body = _KEY_LINE.sub(lambda match: match[1] or MASK, text[edge.end() : end])
            pieces += text[done : edge.end()], body
            done = end
    return "".join(pieces) + text[done:]


def _hide_whole_keys(text: str) -> str:
    pieces: list[str] = []
    done, begin = 0, None
    for edge in _KEY_EDGE.finditer(text):
        if edge[1] == "BEGIN":
            begin = begin or edge
        elif begin:
            pieces += text[done : begin.start()], "[REDACTED PRIVATE KEY]"
            done, begin = edge.end(), None
    return "".join(pieces) + text[done:]


def _assigned_values(text: str) -> Iterator[tuple[int, int, str]]:
    """Yield the start, end and replacement of each value that is assigned to a secret's name."""
    done = seen = 0
    while word := _REST_OF_NAME.search(text, seen):
        before, is_first = text[seen : word.start()], seen == 0
        seen = word.end()
        separator = _SEPARATOR.match(text, seen)
        if not separator or _LOOKUP.match(text, separator.end()):
            continue
        lead = before.rstrip(_NAME_CHARACTERS)
        name = before[len(lead) :] + word[0]
        _, line_break, margin = lead.rpartition("\n")
        begins_line = bool((line_break or is_first) and _MARGIN.fullmatch(margin))
        quoted = _QUOTED.match(text, separator.end())
        last_part = quoted.end() - 1 if quoted else separator.end()
        if last_part < done:
            continue
        # If the previous mask covered this name, mask its value too, as nothing else would identify it.
        if word.start() < done or _is_setting(name, separator, begins_line, lead.rstrip().endswith(";")):
            value = _BARE.match(text, last_part)
        else:
            value = quoted if is_secret_name(name) else None
        if value:
            quote = quoted[quoted.lastindex or 0] if quoted else ""
            done = value.end()
            yield separator.end(), done, f"{quote}{MASK}{quote}"


def _is_setting(name: str, separator: re.Match[str], begins_line: bool, follows_another: bool) -> bool:
    """Whether this looks like a config line or an option. Elsewhere, only quoted values are masked."""
    is_telling = _SETTING_NAME.search(name) is not None or is_secret_name(name)
    if separator[0] == "=":
        is_option = (name.startswith("--") or follows_another) and is_secret_name(name)
        return is_option or ((is_telling or "auth" in name.lower()) and (begins_line or "." in name))
    if "=" in separator[0]:
        return (
            begins_line and is_secret_name(name) and bool(_LONE_WORD.match(separator.string, separator.end()))
        )
    return separator[0].startswith(":") and begins_line and is_telling
