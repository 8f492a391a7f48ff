"""Drive the Chromium that is on the PATH."""

import os
import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

# Without these, Chromium contacts Google as it starts.
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium():
    program = find_chromium()
    assert program, "Chromium is not on the PATH. On Debian, run `apt-get install chromium`."
    # Chromium's sandbox does not work for root.
    has_sandbox = os.geteuid() != 0
    with (
        sync_playwright() as playwright,
        closing(
            playwright.chromium.launch(executable_path=program, args=_OFFLINE, chromium_sandbox=has_sandbox)
        ) as browser,
    ):
        yield browser
