"""``hermes-tracing disable``."""

import argparse
from pathlib import Path

from hermes_tracing.cli.homes import change_each_home
from hermes_tracing.cli.main import CommandError
from hermes_tracing.cli.render.output import say
from hermes_tracing.config import editing
from hermes_tracing.config.reading import ConfigError, read_home_config
from hermes_tracing.doctor.advice import RESTART, overruled
from hermes_tracing.hermes.dashboard_tab import remove_tab
from hermes_tracing.hermes.installation import has_plugin_folder
from hermes_tracing.util.folder import Folder


def run(options: argparse.Namespace) -> int:
    return change_each_home(options, _disable)


def _disable(home: Path) -> None:
    config = home / "config.yaml"
    current = read_home_config(home)
    if current.enabled and current.switched_by():
        raise CommandError(overruled(current))
    try:
        changed = editing.edit_config(home, editing.disabled)
    except ConfigError as error:
        raise CommandError(
            f"{config} is left as it was: {error}. "
            "Fix that, or take hermes-tracing out of plugins.enabled by hand."
        ) from error
    remove_tab(home)
    say(f"Tracing is {'now' if changed else 'already'} disabled in {config}")
    if changed:
        say(f"Your settings, the spans in {Folder(home).path} and the transcripts all stay.")
        say(RESTART)
        if has_plugin_folder(home):
            say("`hermes tracing` is gone until you run `hermes plugins enable hermes-tracing`.")
