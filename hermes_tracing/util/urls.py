"""URLs without their credentials."""

from urllib.parse import urlsplit


def printable(url: str) -> str:
    """The URL without its user, password and query, any of which may be a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
