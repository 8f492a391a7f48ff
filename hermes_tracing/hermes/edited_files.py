"""Recognise the calls of general tools that touch a skill or a memory, from the paths that they name."""

import re
from functools import lru_cache
from pathlib import Path

from hermes_tracing.hermes.home import path_of
from hermes_tracing.hermes.tool_results import parse_arguments, safe_skill_name
from hermes_tracing.model import names
from hermes_tracing.model.values import Attributes

# Each tool's action, and the arguments that can name a file. A shell command has no action, because we
# cannot tell whether it changed the file.
_TOOLS: dict[str, tuple[str | None, tuple[str, ...]]] = {
    "write_file": ("write_file", ("path",)),
    "patch": ("patch", ("path", "patch")),
    "terminal": (None, ("command",)),
}
_FILES_IN_PATCH = re.compile(r"^\*\*\* \w+ File: (.+)$", re.MULTILINE)
_FOLDERS_IN_A_SKILL = ("references", "templates", "scripts", "assets")
_MEMORY_TARGETS = {"MEMORY": "memory", "USER": "user"}


def diff_folder(home: Path, session_id: str) -> Path:
    """Where the diffs that we recorded of a session's edits are."""
    return home / "sessions" / "edits" / path_of(home, session_id).stem


def describe_edit(tool: str, arguments: object, result: object, failed: bool, home: Path) -> Attributes:
    """The attributes that say which skills or memory a finished call edited, or may have edited."""
    if tool not in _TOOLS:
        return {}
    (action, keys), given = _TOOLS[tool], parse_arguments(arguments)
    texts = [text for key in keys if isinstance(text := given.get(key), str)]
    if action:
        # Only the result has the full path of a file that was named relative to the working folder.
        modified = parse_arguments(result).get("files_modified")
        texts = [
            name for text in texts for name in _FILES_IN_PATCH.findall(text) or [text.partition("\n")[0]]
        ]
        texts += map(str, modified) if isinstance(modified, list) else ()
    files = [match for text in texts for match in _pattern(home).finditer(text.replace("\\", "/"))]
    skills = list(dict.fromkeys(filter(None, (_skill_of(match["skill"] or "") for match in files))))
    memory = next((_MEMORY_TARGETS[match["memory"]] for match in files if match["memory"]), None)
    if not (skills or memory):
        return {}
    return {
        names.SKILL_NAME: skills[0] if len(skills) == 1 else None,
        names.SKILL_NAMES: skills if len(skills) > 1 else None,
        names.MEMORY_TARGET: memory,
        names.TOOL_ACTION: action,
        names.TOOL_CHANGED: result is not None and not failed if action else None,
    }


@lru_cache(maxsize=64)
def _pattern(home: Path) -> re.Pattern[str]:
    homes = rf"{re.escape(home.as_posix())}|\.hermes(?:/profiles/[\w-]+)?|\$\{{?HERMES_HOME\}}?"
    skill, memory = r"""skills/(?P<skill>[^\s'";|&<>()]+)""", r"memories/(?P<memory>MEMORY|USER)\.md\b"
    return re.compile(rf"""(?:{homes})["']?/(?:{skill}|{memory})""")


def _skill_of(path: str) -> str | None:
    """A skill is a folder, which may be inside a category's folder."""
    *folders, file = path.split("/")
    ends = [index for index, folder in enumerate(folders) if folder in _FOLDERS_IN_A_SKILL and index]
    folders = folders[: ends[0]] if ends else folders
    if not (folders and (ends or "." in file)) or folders[0].startswith(".") or "*" in folders[-1]:
        return None
    return safe_skill_name(folders[-1])
