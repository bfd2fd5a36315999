"""Hands out the cells that are chosen while a run goes on, to whichever worker asks."""

from __future__ import annotations

import threading

from pytest_agentbench.run.cell_queue import CellQueue
from pytest_agentbench.store.records import CellKey, Outcome


class Handout:
    def __init__(self, lock: threading.RLock) -> None:
        self.queues: dict[str, CellQueue] = {}
        """By suite. With none, the cells are those that pytest collected."""
        self._changed = threading.Condition(lock)
        self._holders: dict[str, CellKey] = {}
        self._is_closed = False

    @property
    def size(self) -> int:
        """How many cells have been chosen for this session so far."""
        return sum(queue.size for queue in self.queues.values())

    @property
    def is_done(self) -> bool:
        """Whether cells were chosen here, and all of them have ended."""
        return bool(self.queues) and all(queue.is_over for queue in self.queues.values())

    def next_cell(self, worker: str = "", *, wait: bool = True) -> CellKey | None:
        """Returns a cell to run, or None once there are no more. It waits until that is known."""
        with self._changed:
            self._holders.pop(worker, None)
            while not self._is_closed:
                if key := next(filter(None, (queue.take() for queue in self.queues.values())), None):
                    self._holders[worker] = key
                    return key
                if not wait or self.is_done:
                    break
                self._changed.wait()
            return None

    def cell_of(self, worker: str) -> CellKey | None:
        """Returns the cell that this worker was given last, unless it has asked for another since."""
        return self._holders.get(worker)

    def note(self, key: CellKey, outcome: Outcome, *, pause: bool) -> None:
        """Takes a cell's outcome, which may lead to more cells unless the run is to `pause`."""
        with self._changed:
            self._changed.notify_all()
            if queue := self.queues.get(key.suite):
                queue.note(key, pause=pause or outcome.reason == "budget")

    def put_back(self, key: CellKey) -> None:
        with self._changed:
            self._changed.notify_all()
            if queue := self.queues.get(key.suite):
                queue.put_back(key)

    def close(self) -> None:
        with self._changed:
            self._changed.notify_all()
            self._is_closed = True
