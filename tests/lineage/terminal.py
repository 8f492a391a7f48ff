"""A program on a pseudo-terminal."""

import os
import re
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from tests.support.hermes import wait_until

_ESCAPES_AND_SPACE = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|\s")


class Terminal:
    def __init__(self, descriptor, process):
        self.process = process
        self._descriptor = descriptor
        self._output = b""
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self):
        with suppress(OSError):  # Linux's way of saying that the program has gone
            while data := os.read(self._descriptor, 65536):
                self._output += data

    def expect(self, *texts):
        """Wait for one of the texts to follow the last input. Spaces are ignored: a redraw may skip them."""

        def shown():
            return _ESCAPES_AND_SPACE.sub("", self._output.decode(errors="replace"))

        try:
            wait_until(lambda: any(text.replace(" ", "") in shown() for text in texts), repr(texts))
        except AssertionError as error:
            error.add_note(shown()[-2000:])
            raise

    def enter(self, line, *answers):
        self._output = b""
        os.write(self._descriptor, line.encode())
        self.expect(line)
        time.sleep(0.2)  # Hermes 0.22 takes an Enter that follows text at once for part of a paste.
        os.write(self._descriptor, b"\r")
        if answers:
            self.expect(*answers)


@contextmanager
def open_terminal(command, env, cwd):
    pty = pytest.importorskip("pty", reason="Windows has no pseudo-terminals")
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (50, 160))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = env | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    process = subprocess.Popen(command, env=env, cwd=cwd, start_new_session=True, **streams)
    os.close(theirs)
    terminal = Terminal(ours, process)
    try:
        yield terminal
    finally:
        process.kill()
        process.wait()
        terminal.reader.join(5)
        os.close(ours)
