"""Tells an agent's blocking calls that its time is up, when that moment cannot be known in advance."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


class TimeLimit:
    """A cell's time stands still while the gateway makes its agent wait, so another thread says when it is up."""

    def __init__(self) -> None:
        self.is_watched = False
        """Whether such a thread is there. If not, the cell's `deadline` is final."""
        self.expired = False
        self.thread: int | None = None
        """The system's id of the thread that the agent runs in."""
        self._asked, self._asking_since = 0.0, math.inf
        self._interrupts: list[Callable[[], object]] = []

    @contextmanager
    def interrupting(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Calls `interrupt`, perhaps several times, if the time is up before the block ends."""
        self._interrupts.append(interrupt)
        try:
            yield
        finally:
            self._interrupts.remove(interrupt)

    @property
    def seconds_asking(self) -> float:
        """For how long the agent's own thread has been in a model client of ours, where it can do nothing else."""
        return self._asked + max(time.monotonic() - self._asking_since, 0)

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Counts the block in `seconds_asking`, if this is the agent's own thread."""
        is_agents = threading.get_native_id() == self.thread
        if is_agents:
            self._asking_since = time.monotonic()
        try:
            yield
        finally:
            if is_agents:
                self._asked, self._asking_since = self.seconds_asking, math.inf

    def expire(self) -> None:
        """Ends the cell's time."""
        self.expired = True
        for interrupt in list(self._interrupts):
            with suppress(OSError):
                interrupt()
