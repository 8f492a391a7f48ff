"""Printing. Ids, names and paths come from sessions, so nothing printed may steer the terminal."""

import sys


def harmless(text: object) -> str:
    """One line, with control characters, direction overrides and lone surrogates spelled out."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def say(line: str = "") -> None:
    print(harmless(line))


def complain(message: str) -> None:
    print(f"hermes-tracing: {harmless(message)}", file=sys.stderr)
