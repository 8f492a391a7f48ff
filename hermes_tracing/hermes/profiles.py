"""The homes of all the profiles on one Hermes installation."""

from pathlib import Path

from hermes_tracing.hermes.home import root_of


def all_homes(home: Path) -> list[Path]:
    """The default profile's home first. ``home`` may be any of them."""
    root = root_of(home)
    return [root, *sorted(path for path in root.glob("profiles/[!.]*") if path.is_dir())]
