"""The agent's time: what passes during its turns, less what it spends idle because the gateway makes it wait."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.errors import CellFault
from pytest_agentbench.gateway.access import SessionStatus

_LOOK_SECONDS = 0.5
_SHORTEST_LOOK = 0.05
_BUSY_SHARE = 0.2
"""An agent that uses more of a core than this is at work, though a loaded machine may give it no more."""
_DOUBTFUL_SHARE, _DOUBTFUL_SECONDS = 0.1, 0.25
_OWN_LIMITS = ("timeout", "resource_limit")


class AgentClock:
    """It counts only between `start` and `stop`."""

    def __init__(self, read_status: Callable[[], SessionStatus] | None) -> None:
        """`read_status` is None for an arm with no model."""
        self.started = False
        self.waited = 0.0
        self.status = SessionStatus()
        self._read_status = read_status
        self._counted = self._looked_at = self._of_earlier_steps = 0.0
        self._since: float | None = None
        self._cpu: float | None = None
        self._other_threads: set[int | None] = set()
        self._asking = self._doubtful = 0.0
        self._sleep: tuple[str | None, float] = None, 0.0

    @property
    def running(self) -> bool:
        return self._since is not None

    @property
    def _seconds(self) -> float:
        return max(
            self._counted + (0 if self._since is None else time.monotonic() - self._since) - self.waited, 0
        )

    @property
    def seconds(self) -> float | None:
        """None if the agent may have been asleep, or waiting for something else, in much of what we took off."""
        is_known = self._doubtful <= max(_DOUBTFUL_SHARE * self._seconds, _DOUBTFUL_SECONDS)
        return self._seconds if is_known else None

    def renew_timeout(self) -> None:
        self._of_earlier_steps = self._seconds

    def _left(self, cell: Cell) -> float:
        return cell.task.timeout + self._of_earlier_steps - self._seconds

    def start(self) -> None:
        self.started, self._since = True, time.monotonic()

    def stop(self) -> None:
        self._counted, self._since = self._counted + time.monotonic() - (self._since or 0), None

    @contextmanager
    def limiting(self, cell: Cell) -> Iterator[None]:
        """Holds the agent to the task's timeout for one turn."""
        cell.deadline = time.monotonic() + self._left(cell)
        if self._read_status is None:
            yield
            return
        if cell.turn > 1:
            self.status = self._read_status()  # What it waited for between turns was not on its clock.
        ended = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(cell, ended), daemon=True)
        self._looked_at, self._cpu, cell.time_limit.is_watched = time.monotonic(), None, True
        cell.time_limit.thread = threading.get_native_id()
        watcher.start()
        self._other_threads = {thread.native_id for thread in threading.enumerate()}
        fault: CellFault | None = None
        try:
            yield
        except CellFault as error:
            fault = error
        finally:
            ended.set()
            watcher.join()
            cell.time_limit.is_watched = False
        self._look(cell)
        if (unserved := self.status.unserved) and not (fault and fault.reason in _OWN_LIMITS):
            raise CellFault(unserved.reason, unserved.detail)
        if fault:
            raise fault
        if self._left(cell) < -_SHORTEST_LOOK:
            raise cell.timed_out()

    def _watch(self, cell: Cell, ended: threading.Event) -> None:
        left = cell.deadline - time.monotonic()
        with suppress(KeyboardInterrupt):  # The controller has gone, and the cell will hear of that itself.
            while not ended.wait(min(max(abs(left), _SHORTEST_LOOK), _LOOK_SECONDS)):
                self._look(cell)
                left = self._left(cell)
                cell.deadline = time.monotonic() + left
                # A request that has been silent since before then may be a stall, which is not the agent's.
                if cell.time_limit.expired or (left <= 0 and self.status.silence <= -left):
                    cell.time_limit.expire()

    def _look(self, cell: Cell) -> None:
        assert self._read_status is not None
        earlier, self.status = self.status, self._read_status()
        now, waited = time.monotonic(), self.status.waited - earlier.waited
        passed, self._looked_at = now - self._looked_at, now
        # Looking at processes is slow, so it is left until there is a wait.
        before, self._cpu = self._cpu, self._cpu_seconds(cell) if waited > 0 else None
        used = 0 if before is None or self._cpu is None else max(self._cpu - before, 0)
        if waited > 0.9 * passed and used > max(_BUSY_SHARE * passed, 0.02):
            used = passed
        idle = waited - min(max(min(waited, passed) + used - passed, 0), max(waited, 0))
        asked, self._asking = self._asking, cell.time_limit.seconds_asking
        self._doubtful += max(min(idle, passed) - (self._asking - asked), 0)
        self.waited += idle
        # One that polls for its reply sleeps often, so only a single sleep is surely time of its own.
        if (sleep := _sleep_of(cell.time_limit.thread)) is None or sleep != self._sleep[0]:
            self._sleep = sleep, now
        self.waited -= max(now - self._sleep[1] - self._seconds, 0)

    def _cpu_seconds(self, cell: Cell) -> float:
        """A process runs one cell at a time, so its new threads and all of its children are the agent's."""
        import psutil

        ours = psutil.Process()
        threads = [thread for thread in ours.threads() if thread.id not in self._other_threads]
        total = sum(thread.user_time + thread.system_time for thread in threads) + sum(os.times()[2:4])
        for child in ours.children(recursive=True):
            with suppress(psutil.Error):
                total += sum(child.cpu_times()[:4])
        return total + cell.jail.cpu_seconds()


def _sleep_of(thread: int | None) -> str | None:
    """Returns what tells this thread's present sleep from its others, or None if Linux shows none."""
    with suppress(OSError):
        if "nanosleep" in Path(f"/proc/self/task/{thread}/wchan").read_text():
            return (
                Path(f"/proc/self/task/{thread}/status").read_text().partition("voluntary_ctxt_switches")[2]
            )
    return None
