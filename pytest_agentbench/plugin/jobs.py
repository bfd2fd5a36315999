"""`--jobs`: many cells at once, in processes forked after collection, which share its memory.

An xdist worker imports and collects everything for itself. Agents mostly wait, so users want more than that affords.
"""

from __future__ import annotations

import gc
import os
import queue
import signal
import threading
import time
import traceback
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NoReturn, cast

import pytest

from pytest_agentbench.plugin.running import Running
from pytest_agentbench.plugin.state import CELL
from pytest_agentbench.run.coordinator import Coordinator
from pytest_agentbench.run.link import Link, Remote, answer

_SECONDS_TO_LEAVE = 10


@dataclass
class _Job:
    """The controller's end of one process. Its `coordinator` and `exchange` are what that process may call."""

    pid: int
    pipe: Connection
    coordinator: Coordinator
    events: queue.SimpleQueue[tuple[_Job, list[Any] | None]]
    orders: queue.SimpleQueue[int | None] = field(default_factory=queue.SimpleQueue)
    item: pytest.Item | None = None

    def exchange(self, reports: list[Any]) -> int | None:
        """Takes the last item's reports, and gives the next item's place."""
        self.events.put((self, reports))
        return self.orders.get()

    def serve(self) -> None:
        with suppress(OSError, EOFError):
            while True:
                self.pipe.send_bytes(answer(lambda: self, self.pipe.recv_bytes()))
        self.events.put((self, None))


class Jobs:
    def __init__(self, config: pytest.Config, size: int, running: Running) -> None:
        self._config = config
        self._size = size
        self._running = running
        self._jobs: list[_Job] = []
        self._reports: list[Any] | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        """Ordinary tests run afterwards, one by one, in this process."""
        waiting = deque(place for place, item in enumerate(session.items) if CELL in item.stash)
        events: queue.SimpleQueue[tuple[_Job, list[Any] | None]] = queue.SimpleQueue()
        gc.freeze()  # A collection would touch, and so copy, every page.
        try:
            # All forks come before any thread, which a child would not have.
            for _ in range(min(self._size, len(waiting))):
                ours, theirs = Pipe()
                if (pid := os.fork()) == 0:
                    ours.close()
                    self._work(session, theirs)
                theirs.close()
                self._jobs.append(_Job(pid, ours, self._running.site.coordinator, events))
            for job in self._jobs:
                threading.Thread(target=job.serve, daemon=True).start()
            self._deal(session, waiting, events)
        finally:
            self._end_jobs()
            gc.unfreeze()
        ordinary = [item for item in session.items if CELL not in item.stash]
        for item, following in zip_longest(ordinary, ordinary[1:]):
            if not (session.shouldfail or session.shouldstop):
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)
        return True

    def _deal(
        self,
        session: pytest.Session,
        waiting: deque[int],
        events: queue.SimpleQueue[tuple[_Job, list[Any] | None]],
    ) -> None:
        config, alive = session.config, len(self._jobs)
        while alive:
            job, sent = events.get()
            reports = [
                config.hook.pytest_report_from_serializable(config=config, data=data) for data in sent or ()
            ]
            if item := job.item:
                config.hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
                if sent is None:
                    reports = [pytest.TestReport(item.nodeid, item.location, {}, "failed", None, "call")]
                    losses: Any = config.pluginmanager.get_plugin("agentbench-losses")
                    losses.lost(reports[0], "its worker died")
            for report in reports:
                config.hook.pytest_runtest_logreport(report=report)
            if item:
                config.hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
            goes_on = sent is not None and waiting and not (session.shouldfail or session.shouldstop)
            place = waiting.popleft() if goes_on else None
            job.item = None if place is None else session.items[place]
            job.orders.put(place)
            alive -= sent is None

    def _end_jobs(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_LEAVE
        for job in self._jobs:
            os.kill(job.pid, signal.SIGTERM)
        for job in self._jobs:
            while not os.waitpid(job.pid, os.WNOHANG)[0]:
                if time.monotonic() > deadline:
                    os.kill(job.pid, signal.SIGKILL)
                time.sleep(0.002)

    def _work(self, session: pytest.Session, pipe: Connection) -> NoReturn:
        try:
            signal.signal(signal.SIGINT, lambda *_: None)  # The controller passes it on, once.
            for job in self._jobs:
                job.pipe.close()
            _fall_silent(session.config)
            link = _linked(pipe)
            coordinator = cast("Coordinator", Remote(link, "coordinator."))
            self._running.site = replace(self._running.site, coordinator=coordinator)
            try:
                while (place := link.call("exchange", self._take_reports())) is not None:
                    # The next item is not known yet. Naming the session keeps its fixtures, and no others.
                    session.config.hook.pytest_runtest_protocol(item=session.items[place], nextitem=session)
            finally:
                self._tear_down(session, link)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)

    def _tear_down(self, session: pytest.Session, link: Link) -> None:
        runner: Any = session.config.pluginmanager.get_plugin("runner")
        try:
            runner.pytest_sessionfinish(session)
        except Exception:
            name = f"session fixtures of process {os.getpid()}"
            report = pytest.TestReport(
                f"::{name}", ("", 0, name), {}, "failed", traceback.format_exc(), "teardown"
            )
            self.pytest_runtest_logreport(report)
            link.call("exchange", self._take_reports())

    def _take_reports(self) -> list[Any]:
        taken, self._reports = self._reports or [], []
        return taken

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._reports is not None:
            config = self._config
            self._reports.append(config.hook.pytest_report_to_serializable(config=config, report=report))


def _fall_silent(config: pytest.Config) -> None:
    """The controller does the printing. Captured output needs files of this process's own."""
    config.pluginmanager.unregister(name="agentbench-progress")  # It reads the journal, which no fork may.
    capture: Any = config.pluginmanager.get_plugin("capturemanager")
    if capture:
        capture.stop_global_capturing()
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    if capture:
        capture.start_global_capturing()
        capture.suspend_global_capture()


def _linked(pipe: Connection) -> Link:
    sending = threading.Lock()

    def send(message: bytes) -> None:
        with sending:
            pipe.send_bytes(message)

    def receive() -> None:
        with suppress(OSError, EOFError):
            while True:
                link.deliver(pipe.recv_bytes())
        os._exit(1)  # The controller was killed. Jails die with this process.

    link = Link(send)
    threading.Thread(target=receive, daemon=True).start()
    return link
