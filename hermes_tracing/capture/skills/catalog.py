"""Find the skills that Hermes can load. We know each by the name of its folder."""

import re
from collections.abc import Iterable
from pathlib import Path

from hermes_tracing.hermes.tool_results import safe_skill_name
from hermes_tracing.model.edits import LARGEST_COMPARED_FILE

SKILL_FILE = "SKILL.md"

_NAME = re.compile(rb"""^name:\s*["']?(.*?)["']?\s*$""", re.MULTILINE)


def roots() -> list[Path]:
    """The folders that hold skills, in Hermes's order of precedence."""
    from agent import skill_utils

    # From 0.22, a trusted project can have skills of its own.
    of_project: list[Path] = getattr(skill_utils, "get_project_skills_dirs", list)()
    return [*of_project, *skill_utils.get_all_skills_dirs()]


def folders(under: Iterable[Path]) -> list[Path]:
    """The skills under these roots, and then those of plugins."""
    from agent.skill_utils import iter_skill_index_files
    from hermes_cli.plugins import get_plugin_manager

    files = [file for root in under for file in iter_skill_index_files(root, SKILL_FILE)]
    files += [skill["path"] for skill in list(getattr(get_plugin_manager(), "_plugin_skills", {}).values())]
    return [Path(file).parent for file in files]


def find(name: str, among: list[Path]) -> Path | None:
    """Hermes takes a folder's name, with or without its category or plugin, or the name inside the file."""
    ending = Path(name.replace(":", "/")).parts
    for parts in (ending, ending[-1:]):
        for folder in among:
            if parts and folder.parts[-len(parts) :] == parts:
                return folder
    for folder in among:
        if (match := _NAME.search(read(folder / SKILL_FILE) or b"")) and match[1].decode(
            errors="replace"
        ) == name:
            return folder
    return None


def name_of(folder: Path) -> str:
    """A model chooses the name of a new folder, so it is checked like any other of its values."""
    return safe_skill_name(folder.name) or "unknown"


def read(path: Path) -> bytes | None:
    """``None`` if there is no such file. A large file's size and time stand in for its bytes."""
    try:
        if not path.is_file():
            return None
        status = path.stat()
        if status.st_size > LARGEST_COMPARED_FILE and path.name != SKILL_FILE:
            return f"\0{status.st_size} {status.st_mtime_ns}".encode()
        return path.read_bytes()
    except (OSError, ValueError):
        return None
