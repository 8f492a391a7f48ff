"""URLs without their credentials."""

from urllib.parse import urlsplit


def printable(url: str) -> str:
    """A URL fit for logs: no user, password or query, any of which may be a key."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
