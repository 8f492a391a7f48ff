"""Run a command that serves the web page."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def running_ui(*arguments, env=None):
    """Yields the address that it prints. Leaving presses Ctrl-C, and checks that it ends quietly."""
    command = [sys.executable, "-m", "hermes_tracing", *map(str, arguments)]
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            urls = (match[0] for line in process.stdout if (match := re.search(r"http://\S+token=\S+", line)))
            url = next(urls, None)
            assert url, process.stderr.read()
            yield url
        except BaseException:
            process.kill()
            raise
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=30)
        assert (process.returncode, errors) == (0, "")
