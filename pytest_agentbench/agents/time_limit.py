"""Tells an agent's blocking calls that its time is up, when that moment cannot be known in advance."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


class TimeLimit:
    """A cell's time stands still while the gateway makes its agent wait, so another thread says when it is up."""

    def __init__(self) -> None:
        self.is_watched = False
        """Whether such a thread is there. If not, the cell's `deadline` is final."""
        self.expired = False
        self._interrupts: list[Callable[[], object]] = []

    @contextmanager
    def interrupting(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Calls `interrupt`, perhaps several times, if the time is up before the block ends."""
        self._interrupts.append(interrupt)
        try:
            yield
        finally:
            self._interrupts.remove(interrupt)

    def expire(self) -> None:
        """Ends the cell's time."""
        self.expired = True
        for interrupt in list(self._interrupts):
            with suppress(OSError):
                interrupt()
