"""Printing. Ids, names and paths come from sessions, so nothing printed may steer the terminal."""

import sys


def harmless(text: object) -> str:
    """One line, with control characters, direction overrides and lone surrogates spelled out."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def say(line: str = "") -> None:
    print(_encodable(harmless(line), sys.stdout.encoding))


def complain(message: str) -> None:
    print(f"hermes-tracing: {harmless(message)}", file=sys.stderr)


def _encodable(text: str, encoding: str | None) -> str:
    return text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")
