"""A command's standard streams, for jails whose commands are processes of this machine."""

from __future__ import annotations

import os
import selectors
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Self

from pytest_agentbench.jails.limits import over_limit
from pytest_agentbench.jails.protocol import Completed

_CHUNK = 2**16
_LARGEST_PIPE = 2**20


def file_holding(data: bytes) -> int:
    """A descriptor that reads `data`, of a file with no name."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("input")
    else:
        descriptor, name = tempfile.mkstemp()
        os.unlink(name)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(data)
    os.lseek(descriptor, 0, os.SEEK_SET)
    return descriptor


class Streams:
    """Reading ends with the command, not with its pipes: a child that holds them open keeps nobody waiting."""

    def __init__(self, stdin: bytes, limit: int) -> None:
        (out, out_end), (err, err_end) = os.pipe(), os.pipe()
        self.child_ends = [file_holding(stdin), out_end, err_end]
        self.stdout, self.stderr = bytearray(), bytearray()
        self._buffers = {out: self.stdout, err: self.stderr}
        self._limit = limit
        self._selector = selectors.PollSelector()
        for descriptor in self._buffers:
            os.set_blocking(descriptor, False)
            self._selector.register(descriptor, selectors.EVENT_READ)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close_child_ends()
        for descriptor in self._buffers:
            os.close(descriptor)

    def close_child_ends(self) -> None:
        while self.child_ends:
            os.close(self.child_ends.pop())

    def follow(self, ended: int, timeout: float | None, check: Callable[[], float] = lambda: 60) -> bool:
        """Reads until the descriptor `ended` is readable. False if the time ran out first.

        `check` gives the seconds until it wants to be called again.
        """
        self.close_child_ends()
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        self._selector.register(ended, selectors.EVENT_READ)
        while (left := deadline - time.monotonic()) > 0:
            ready = [key.fd for key, _ in self._selector.select(min(check(), left))]
            for descriptor in ready:
                if descriptor != ended:
                    self._read(descriptor, _LARGEST_PIPE if ended in ready else _CHUNK)
            if ended in ready:
                return True
        return False

    def follow_process(
        self, process: subprocess.Popen[bytes], timeout: float | None, check: Callable[[], float]
    ) -> bool:
        """Reads until the process ends. A thread waits for it, since not every Python has `os.pidfd_open`."""
        ended, tell = os.pipe()

        def wait() -> None:
            process.wait()
            os.close(tell)

        threading.Thread(target=wait, daemon=True).start()
        try:
            return self.follow(ended, timeout, check)
        finally:
            os.close(ended)

    def completed(self, returncode: int, *, timed_out: bool) -> Completed:
        shell_code = 128 - returncode if returncode < 0 else returncode
        stdout, stderr = (buffer.decode(errors="replace") for buffer in self._buffers.values())
        return Completed(shell_code, stdout, stderr, timed_out)

    def _read(self, descriptor: int, size: int) -> None:
        try:
            data = os.read(descriptor, size)
        except BlockingIOError:
            return
        if not data:
            self._selector.unregister(descriptor)
        self._buffers[descriptor] += data
        if len(self.stdout) + len(self.stderr) > self._limit:
            raise over_limit("output", "output", self._limit)
