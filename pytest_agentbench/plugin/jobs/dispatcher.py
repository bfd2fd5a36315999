"""In the controller: hands cells to the jobs in the order of the schedule, and reports what comes back."""

from __future__ import annotations

import queue
import threading
from collections import deque
from contextlib import suppress
from itertools import zip_longest
from multiprocessing.connection import Connection
from typing import Any
from warnings import WarningMessage

import pytest

from pytest_agentbench.plugin.jobs.forkserver import ForkServer
from pytest_agentbench.plugin.jobs.worker import Mailbox, MailboxProxy, Worker, WorkerReport
from pytest_agentbench.plugin.runtest import CellRunner
from pytest_agentbench.plugin.state import CELL
from pytest_agentbench.run.calls import CoordinatorCalls, CoordinatorProxy
from pytest_agentbench.run.rpc import answer


class _Job:
    """The controller's end of one process."""

    def __init__(self, events: queue.SimpleQueue[tuple[_Job, WorkerReport | None]]) -> None:
        self._events = events
        self.mailbox = Mailbox(lambda report: events.put((self, report)))
        self.item: pytest.Item | None = None

    def serve(self, pipe: Connection, coordinator: CoordinatorCalls) -> None:
        targets = {MailboxProxy: self.mailbox, CoordinatorProxy: coordinator}
        with pipe, suppress(OSError, EOFError):
            while True:
                pipe.send_bytes(answer(pipe.recv_bytes(), targets))
        self._events.put((self, None))


class Dispatcher:
    def __init__(self, config: pytest.Config, size: int, runner: CellRunner) -> None:
        self._config = config
        self._size = size
        self._runner = runner
        self._events: queue.SimpleQueue[tuple[_Job, WorkerReport | None]] = queue.SimpleQueue()
        self._alive = 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        """Ordinary tests run afterwards, one by one, in this process."""
        with ForkServer(Worker(session, self._runner).work) as fork_server:
            self._dispatch(session, fork_server)
        ordinary = [item for item in session.items if CELL not in item.stash]
        for item, following in zip_longest(ordinary, ordinary[1:]):
            if not (session.shouldfail or session.shouldstop):
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)
        return True

    def _dispatch(self, session: pytest.Session, fork_server: ForkServer) -> None:
        waiting = deque(place for place, item in enumerate(session.items) if CELL in item.stash)
        for _ in range(min(self._size, len(waiting))):
            self._start(fork_server)
        while self._alive:
            job, results = self._events.get()
            self._report(job.item, results)
            goes_on = waiting and not (session.shouldfail or session.shouldstop)
            if results:
                place = waiting.popleft() if goes_on else None
                job.item = None if place is None else session.items[place]
                job.mailbox.orders.put(place)
            else:
                self._alive -= 1
                if job.item and goes_on:  # One that died with no cell would only die again.
                    self._start(fork_server)

    def _start(self, fork_server: ForkServer) -> None:
        arguments = (fork_server.start(), self._runner.context.coordinator)
        threading.Thread(target=_Job(self._events).serve, args=arguments, daemon=True).start()
        self._alive += 1

    def _report(self, item: pytest.Item | None, results: WorkerReport | None) -> None:
        """`results` is None once the job has ended."""
        config, hook = self._config, self._config.hook
        if results and not results.reports:  # The cell was not needed.
            item = None
        if item:
            hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        if results:
            for data in results.reports:
                hook.pytest_runtest_logreport(
                    report=hook.pytest_report_from_serializable(config=config, data=data)
                )
            for warning in results.warnings:
                where = {"when": "runtest", "nodeid": item.nodeid if item else "", "location": None}
                hook.pytest_warning_recorded.call_historic(
                    kwargs={"warning_message": WarningMessage(*warning), **where}
                )
            if results.exit:
                pytest.exit(*results.exit)
        elif item:
            report = pytest.TestReport(item.nodeid, item.location, {}, "failed", None, "call")
            crashes: Any = config.pluginmanager.get_plugin("agentbench-crashes")
            crashes.lost(report, "its worker died")
            hook.pytest_runtest_logreport(report=report)
        if item:
            hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
