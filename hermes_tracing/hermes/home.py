"""Find a Hermes home, without importing Hermes."""

import hashlib
import os
import re
import sys
from pathlib import Path

PLUGIN_NAME = "hermes-tracing"

_STEM_CHARACTERS = 96
_STEM_BYTES = 200  # file systems allow 255 for the whole name


def default_home() -> Path:
    """The home that a bare ``hermes`` would use: HERMES_HOME or the default, then the active profile."""
    if chosen := os.environ.get("HERMES_HOME", "").strip():
        home = Path(chosen)
    elif sys.platform == "win32":
        home = Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local") / "hermes"
    else:
        home = Path.home() / ".hermes"
    if inside_hermes():
        return home  # Hermes has chosen, perhaps by `-p default` against the active profile.
    try:
        profile = (home / "active_profile").read_text(encoding="utf-8").strip()
    except (OSError, ValueError):
        return home
    return home / "profiles" / profile if profile and (home / "profiles" / profile).is_dir() else home


def inside_hermes() -> bool:
    return "hermes_cli.main" in sys.modules


def profile_name(home: Path) -> str:
    return home.name if home.parent.name == "profiles" else "default"


def path_of(home: Path, session_id: str) -> Path:
    """The name that Hermes gives from 0.18, which keeps any id inside the folder."""
    session_id = session_id.strip()
    stem = re.sub(r"[^\w-]", "_", session_id).strip("._")[:_STEM_CHARACTERS]
    stem = stem.encode()[:_STEM_BYTES].decode(errors="ignore")
    if not stem or stem != session_id:
        stem = f"{stem or 'session'}_{hashlib.sha256(session_id.encode(errors='replace')).hexdigest()[:12]}"
    return home / "sessions" / f"session_{stem}.json"
