"""The homes of all the profiles on one Hermes installation."""

from pathlib import Path


def all_homes(home: Path) -> list[Path]:
    """The default profile's home first. ``home`` may be any of them."""
    root = home.parent.parent if home.parent.name == "profiles" else home
    return [root, *sorted(path for path in root.glob("profiles/[!.]*") if path.is_dir())]
