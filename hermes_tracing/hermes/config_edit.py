"""Switch the plugin on and off in a home's config.yaml. Hermes's own command refuses to before 0.18."""

import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hermes_tracing.hermes.config import ConfigError, parse_config, read_config_text
from hermes_tracing.hermes.home import PLUGIN_NAME
from hermes_tracing.hermes.yaml_edit import value_at, with_value
from hermes_tracing.util.files import staged

_ENABLED = ("plugins", "enabled")
_DISABLED = ("plugins", "disabled")


def enabled(text: str, endpoint: str | None = None) -> str:
    config = parse_config(text)
    _require_section(config, "plugins")
    names = value_at(config, _ENABLED) or []
    if not isinstance(names, list):
        raise ConfigError(f"plugins.enabled must be a list, such as [{PLUGIN_NAME}]")
    if PLUGIN_NAME not in names:
        text = with_value(text, _ENABLED, [*names, PLUGIN_NAME])
    if endpoint is not None:
        _require_section(config, "tracing")
        text = with_value(text, ("tracing", "endpoint"), endpoint)
    return _unlisted(text, _DISABLED)


def disabled(text: str) -> str:
    return _unlisted(text, _ENABLED)


def edit_config(home: Path, edit: Callable[[str], str]) -> bool:
    """True if the file had to change. After a ConfigError it is as it was."""
    before = read_config_text(home)
    after = edit(before)
    if after == before:
        return False
    # The link's target, so that a config kept among dotfiles stays there.
    path = Path(os.path.realpath(home / "config.yaml"))
    # A rename would get past the file's mode, as root would.
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise ConfigError("it is read-only")
    try:
        with staged(path, [after.encode()]) as temporary:
            _copy_permissions(path, temporary)
            if read_config_text(home) != before:
                raise ConfigError("another program has just changed it")
            os.replace(temporary, path)
    except OSError as error:
        raise ConfigError(f"it cannot be replaced ({error.strerror})") from error
    return True


def _require_section(config: dict[Any, Any], name: str) -> None:
    if not isinstance(config.get(name) or {}, dict):
        raise ConfigError(f"{name} must be a section of `name: value` lines")


def _unlisted(text: str, path: tuple[str, str]) -> str:
    while isinstance(names := value_at(parse_config(text), path), list) and PLUGIN_NAME in names:
        names.remove(PLUGIN_NAME)
        text = with_value(text, path, names)
    return text


def _copy_permissions(original: Path, copy: Path) -> None:
    if sys.platform != "win32":
        # Under sudo, a file of root's would lock Hermes out of its own config.
        owner = (original if original.exists() else original.parent).stat()
        with suppress(OSError):
            os.chown(copy, owner.st_uid, owner.st_gid)
    if original.exists():
        shutil.copymode(original, copy)
