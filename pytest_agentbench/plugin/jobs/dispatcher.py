"""In the controller: hands cells to the jobs in the order of the schedule, and reports what comes back."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from multiprocessing.connection import Connection
from typing import Any
from warnings import WarningMessage

import pytest

from pytest_agentbench.plugin.added_arms import AddedArms
from pytest_agentbench.plugin.jobs.forkserver import ForkServer
from pytest_agentbench.plugin.jobs.worker import Mailbox, MailboxProxy, Order, Worker, WorkerReport
from pytest_agentbench.plugin.runtest import CellRunner
from pytest_agentbench.plugin.scheduled_items import CellItems
from pytest_agentbench.plugin.state import CELL, CONTROLLER
from pytest_agentbench.run.calls import targets_of
from pytest_agentbench.run.controller import Controller
from pytest_agentbench.run.rpc import answer
from pytest_agentbench.store.records import CellKey


class _Job:
    """The controller's end of one process."""

    def __init__(self, events: queue.SimpleQueue[tuple[_Job, WorkerReport | None]]) -> None:
        self._events = events
        self.mailbox = Mailbox(lambda report: events.put((self, report)))
        self.item: pytest.Item | None = None

    def serve(self, pipe: Connection, controller: Controller) -> None:
        targets = targets_of(controller)
        targets[MailboxProxy] = self.mailbox
        with pipe, suppress(OSError, EOFError):
            while True:
                pipe.send_bytes(answer(pipe.recv_bytes(), targets))
        self._events.put((self, None))


class Dispatcher:
    def __init__(
        self, config: pytest.Config, size: int, runner: CellRunner, arms: AddedArms, more: Callable[[], bool]
    ) -> None:
        self._config, self._arms, self._more = config, arms, more
        self._size = size
        self._runner = runner
        self._events: queue.SimpleQueue[tuple[_Job, WorkerReport | None]] = queue.SimpleQueue()
        self._alive, self._may_start = 0, True
        self._busy: set[_Job] = set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        """Ordinary tests run afterwards, one by one, in this process."""
        items = CellItems(session.items)
        _make_base_temp(session)
        with ForkServer(Worker(session, self._runner, items, self._arms).work) as fork_server:
            self._dispatch(session, fork_server, items)
        ordinary = [item for item in session.items if CELL not in item.stash]
        for item, following in zip_longest(ordinary, ordinary[1:]):
            if not (session.shouldfail or session.shouldstop):
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)
        return True

    def _dispatch(self, session: pytest.Session, fork_server: ForkServer, items: CellItems) -> None:
        """Starts a job only when a cell is due and none is free, and ends them all once nothing more can come."""
        next_cell, due, free = self._source(session), deque[CellKey](), list[_Job]()
        while True:
            is_stopping = session.shouldfail or session.shouldstop
            while not is_stopping and len(self._busy) + len(due) < self._size and (key := next_cell()):
                due.append(key)
            while due and free and not is_stopping:
                self._busy.add(job := free.pop())
                job.item = items[due.popleft()]
                job.mailbox.orders.put(Order(job.item.stash[CELL], self._arms.definitions))
            while not is_stopping and self._alive < len(self._busy) + len(due) and self._may_start:
                self._start(fork_server)
            if not (self._busy or due or is_stopping) and self._more():
                continue
            while free and not self._busy:
                free.pop().mailbox.orders.put(None)
            if not self._alive:
                return
            job, results = self._events.get()
            self._report(job.item, results)
            self._busy.discard(job)
            if results:
                free.append(job)
            else:
                self._alive -= 1
                self._may_start &= job.item is not None  # One that died with no cell would only die again.
                free = [each for each in free if each is not job]
            job.item = None

    def _source(self, session: pytest.Session) -> Callable[[], CellKey | None]:
        coordinator = self._config.stash[CONTROLLER].coordinator
        if coordinator and coordinator.handout.queues:
            return partial(coordinator.handout.next_cell, wait=False)
        keys = iter([item.stash[CELL] for item in session.items if CELL in item.stash])
        return lambda: next(keys, None)

    def _start(self, fork_server: ForkServer) -> None:
        arguments = (fork_server.start(), self._config.stash[CONTROLLER])
        threading.Thread(target=_Job(self._events).serve, args=arguments, daemon=True).start()
        self._alive += 1

    def _report(self, item: pytest.Item | None, results: WorkerReport | None) -> None:
        """`results` is None once the job has ended."""
        config, hook = self._config, self._config.hook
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
            crashes.lost(report, item.stash[CELL], "its worker died")
            hook.pytest_runtest_logreport(report=report)
        if item:
            hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


def _make_base_temp(session: pytest.Session) -> None:
    """Has pytest make its temporary folder before the jobs are forked. Each would empty `--basetemp` otherwise."""
    manager: Any = session.config.pluginmanager.get_plugin("funcmanage")
    for fixture in (manager.getfixturedefs("tmp_path_factory", session) or ())[:1]:
        fixture.func(session).getbasetemp()  # All that it takes of a request is its `config`.
