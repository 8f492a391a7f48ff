"""Put our tab where Hermes's dashboard finds it.

The dashboard looks only in ``plugins/*/dashboard``. A plugin folder has that already, but a pip package
needs a copy there. It must be a real copy, because the dashboard refuses to serve a link to another folder.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from hermes_tracing.hermes.home import PLUGIN_NAME
from hermes_tracing.hermes.installation import PACKAGE, has_plugin_folder, runs_from_plugin_folder
from hermes_tracing.util.files import make_private_folder, require_own, write_atomically
from hermes_tracing.util.guard import guard

# Not the plugin's own name, since `hermes plugins install` refuses to write over an existing folder.
_FOLDER = f"{PLUGIN_NAME}-tab"
_FILES = ("api.py", "index.js", "manifest.json")


def add_tab(home: Path) -> None:
    if not (runs_from_plugin_folder() or has_plugin_folder(home)):
        require_own(home)
        _copy_to(_folder_in(home))


def remove_tab(home: Path) -> None:
    folder = _folder_in(home)
    # If this fails the tab still goes, since the dashboard serves only the plugins that are enabled.
    shutil.rmtree(folder, ignore_errors=True)
    for each in (folder.parent, folder.parent.parent):
        with suppress(OSError):  # It is missing, or has other files in it.
            each.rmdir()


def refresh_copy(api_file: str) -> None:
    """Bring the copy that holds this file up to date, as it must be after the package is upgraded."""
    folder = Path(api_file).parent
    with guard:
        if folder.parent.name == _FOLDER:
            _copy_to(folder)


def _folder_in(home: Path) -> Path:
    return home / "plugins" / _FOLDER / "dashboard"


def _copy_to(folder: Path) -> None:
    make_private_folder(folder)
    for name in _FILES:
        data, path = (PACKAGE / "dashboard" / name).read_bytes(), folder / name
        if not path.is_file() or path.read_bytes() != data:
            write_atomically(path, [data])
