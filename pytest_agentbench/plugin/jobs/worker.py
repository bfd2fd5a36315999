"""Inside one job: runs the items that it is given, and gathers what the controller must hear of them."""

from __future__ import annotations

import os
import pickle
import queue
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from typing import Any, NamedTuple
from warnings import WarningMessage

import pytest

from pytest_agentbench.plugin.added_arms import AddedArms, ArmDefinition
from pytest_agentbench.plugin.runtest import CellRunner
from pytest_agentbench.plugin.scheduled_items import CellItems
from pytest_agentbench.run.calls import ControllerProxy, RunCalls
from pytest_agentbench.run.rpc import RpcClient, RpcProxy, remote
from pytest_agentbench.store.records import CellKey


@dataclass
class WorkerReport:
    reports: list[Any] = field(default_factory=list)
    warnings: list[tuple[str, type[Warning], str, int]] = field(default_factory=list)
    exit: tuple[str, int | None] | None = None
    """The arguments of a call of `pytest.exit`."""


class Order(NamedTuple):
    key: CellKey
    arms: Sequence[ArmDefinition]
    """Those that have been added since the run began."""


@dataclass
class Mailbox:
    """In the controller, one for each job."""

    deliver: Callable[[WorkerReport], None]
    orders: queue.SimpleQueue[Order | None] = field(default_factory=queue.SimpleQueue)

    def exchange(self, report: WorkerReport) -> Order | None:
        """Takes the report of the last cell, and gives the next cell."""
        self.deliver(report)
        return self.orders.get()


class MailboxProxy(RpcProxy):
    exchange = remote(Mailbox.exchange)


class Worker:
    """Made in the controller, and copied into each job by its fork."""

    def __init__(
        self, session: pytest.Session, runner: CellRunner, items: CellItems, arms: AddedArms
    ) -> None:
        self._arms = arms
        self._session, self._config, self._runner, self._items = session, session.config, runner, items
        self._pending = WorkerReport()

    def work(self, pipe: Connection) -> None:
        session = self._session
        _silence_output(self._config)
        self._config.pluginmanager.register(self)
        self._pending = WorkerReport()  # Registering has replayed the controller's own warnings.
        client = _connect(pipe)
        mailbox = MailboxProxy(client)
        calls = RunCalls.of(controller := ControllerProxy(client))
        self._runner.context = replace(
            self._runner.context, coordinator=calls.coordinator, models=calls.models
        )
        for suite in self._arms.suites.values():
            suite.controller = controller
        try:
            while order := self._exchange(mailbox):
                self._arms.catch_up(order.arms, order.key)
                try:
                    # The next item is not known yet. Naming the session keeps its fixtures, and no others.
                    self._config.hook.pytest_runtest_protocol(item=self._items[order.key], nextitem=session)
                except pytest.exit.Exception as stop:
                    self._pending.exit = (stop.msg, stop.returncode)
        finally:
            self._tear_down(mailbox)
            _save_coverage()

    def _exchange(self, mailbox: MailboxProxy) -> Order | None:
        results, self._pending = self._pending, WorkerReport()
        return mailbox.exchange(results)

    def _tear_down(self, mailbox: MailboxProxy) -> None:
        runner: Any = self._config.pluginmanager.get_plugin("runner")
        try:
            runner.pytest_sessionfinish(self._session)
        except Exception:
            name = f"session fixtures of process {os.getpid()}"
            report = pytest.TestReport(
                f"::{name}", ("", 0, name), {}, "failed", traceback.format_exc(), "teardown"
            )
            self.pytest_runtest_logreport(report)
            self._exchange(mailbox)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        config = self._config
        self._pending.reports.append(config.hook.pytest_report_to_serializable(config=config, report=report))

    def pytest_warning_recorded(self, warning_message: WarningMessage) -> None:
        said, category = warning_message, warning_message.category
        try:
            pickle.dumps(category)
        except (pickle.PicklingError, AttributeError):
            category = Warning
        self._pending.warnings.append((str(said.message), category, said.filename, said.lineno))


def _silence_output(config: pytest.Config) -> None:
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


def _save_coverage() -> None:
    """A job ends with no exit handlers. pytest-cov combines the file that this writes with the controller's."""
    coverage = sys.modules.get("coverage")
    if (measuring := coverage and coverage.Coverage.current()) and measuring.get_option("run:parallel"):
        measuring.stop()
        measuring.save()


def _connect(pipe: Connection) -> RpcClient:
    sending = threading.Lock()

    def send(message: bytes) -> None:
        with sending:
            pipe.send_bytes(message)

    def receive() -> None:
        with suppress(OSError, EOFError):
            while True:
                client.deliver(pipe.recv_bytes())
        os._exit(1)  # The controller was killed. Jails die with this process.

    client = RpcClient(send)
    threading.Thread(target=receive, daemon=True).start()
    return client
