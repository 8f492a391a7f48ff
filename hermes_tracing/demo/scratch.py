"""A Hermes home and an environment that keep Hermes off the network and away from the real home."""

import os
import site
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from hermes_tracing.demo.model import CONTEXT_LENGTH, MODEL
from hermes_tracing.hermes.config import MANAGED_FOLDER
from hermes_tracing.hermes.home import PLUGIN_NAME
from hermes_tracing.util.files import make_private_folder, write_atomically

_PASSED_ON = ("PATH", "PYTHONPATH", "LANG", "LC_ALL", "TZ", "TMPDIR", "TEMP", "TMP", "SYSTEMROOT", "COMSPEC")


def write_config(home: Path, model_url: str, overrides: Mapping[str, Mapping[str, Any]]) -> None:
    config: dict[str, dict[str, Any]] = {
        "model": {
            "default": MODEL,
            "provider": "custom",
            "base_url": model_url,
            "api_key": "none",
            "context_length": CONTEXT_LENGTH,
        },
        "plugins": {"enabled": [PLUGIN_NAME]},
        "agent": {"environment_probe": False},  # which spends seconds asking the machine's Pythons and pips
        "compression": {"in_place": False, "protect_last_n": 4},
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        "approvals": {"destructive_slash_confirm": False},
        "memory": {"nudge_interval": 0},
        "skills": {"creation_nudge_interval": 0},
    }
    for section, values in overrides.items():
        config[section] = config.get(section, {}) | dict(values)
    write_atomically(home / "config.yaml", [yaml.safe_dump(config, sort_keys=False).encode()])


def environment(home: Path) -> dict[str, str]:
    """None of the user's keys or settings. Anything but loopback goes to a proxy that is not there."""
    user_home = home / "user"
    make_private_folder(user_home)
    proxies = dict.fromkeys(("http_proxy", "https_proxy"), "http://127.0.0.1:9")
    proxies["no_proxy"] = "127.0.0.1,localhost"
    return {
        **{name: os.environ[name] for name in _PASSED_ON if name in os.environ},
        **proxies,
        **{name.upper(): value for name, value in proxies.items()},
        "HOME": str(user_home),
        "USERPROFILE": str(user_home),
        "HERMES_HOME": str(home),
        MANAGED_FOLDER: os.devnull,  # Unset, it would mean the machine's own.
        "PYTHONUTF8": "1",
        # A Hermes installed with `pip install --user` is found through the real home.
        "PYTHONUSERBASE": site.getuserbase(),
    }
