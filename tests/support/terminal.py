"""Runs a command of a project in a pseudo-terminal."""

import os
import pty
import select
from contextlib import contextmanager, suppress


class Terminal:
    def __init__(self, end):
        self._end, self.shown = end, ""

    def type(self, text):
        os.write(self._end, text.encode())

    def wait_for(self, text):
        while text not in self.shown:
            assert self._read(), self.shown

    def read_all(self):
        while self._read():
            pass
        return self.shown

    def _read(self):
        assert select.select([self._end], [], [], 60)[0], self.shown
        with suppress(OSError):  # The other end has closed.
            self.shown += (new := os.read(self._end, 65536).decode(errors="replace"))
            return new
        return ""


@contextmanager
def in_terminal(project, *arguments, **options):
    ours, theirs = pty.openpty()
    project.env["TERM"] = "xterm"
    with project.start(*arguments, stdin=theirs, stdout=theirs, stderr=theirs, **options) as process:
        os.close(theirs)
        try:
            yield Terminal(ours), process
        finally:
            process.kill()
            os.close(ours)
