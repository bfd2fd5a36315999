"""Inside one job: runs the items that it is given, and gathers what the controller must hear of them."""

from __future__ import annotations

import os
import pickle
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from warnings import WarningMessage

import pytest

from pytest_agentbench.plugin.runtest import CellRunner
from pytest_agentbench.run.calls import CoordinatorProxy
from pytest_agentbench.run.rpc import Proxy, RpcClient, remote


@dataclass
class WorkerReport:
    reports: list[Any] = field(default_factory=list)
    warnings: list[tuple[str, type[Warning], str, int]] = field(default_factory=list)
    exit: tuple[str, int | None] | None = None
    """The arguments of a call of `pytest.exit`."""


@dataclass
class Mailbox:
    """In the controller, one for each job."""

    deliver: Callable[[WorkerReport], None]
    orders: queue.SimpleQueue[int | None] = field(default_factory=queue.SimpleQueue)

    def exchange(self, report: WorkerReport) -> int | None:
        """Takes the report of the last item, and gives the next item's place."""
        self.deliver(report)
        return self.orders.get()


class MailboxProxy(Proxy):
    exchange = remote(Mailbox.exchange)


class Worker:
    """Made in the controller, and copied into each job by its fork."""

    def __init__(self, session: pytest.Session, runner: CellRunner) -> None:
        self._session, self._config, self._runner = session, session.config, runner
        self._pending = WorkerReport()
        # pytest has no public way to these. Left to itself, each job would empty `--basetemp` under the others.
        self._temporary: Any = getattr(self._config, "_tmp_path_factory", None)
        self._base: Path | None = self._temporary and self._temporary.getbasetemp()

    def work(self, pipe: Connection) -> None:
        session = self._session
        _silence_output(self._config)
        if self._base:
            self._temporary._basetemp = self._base / f"job-{os.getpid()}"
            self._temporary._basetemp.mkdir(exist_ok=True)
        self._config.pluginmanager.register(self)
        self._pending = WorkerReport()  # Registering has replayed the controller's own warnings.
        client = _connect(pipe)
        mailbox = MailboxProxy(client)
        self._runner.context = replace(self._runner.context, coordinator=CoordinatorProxy(client))
        try:
            while (place := self._exchange(mailbox)) is not None:
                try:
                    # The next item is not known yet. Naming the session keeps its fixtures, and no others.
                    self._config.hook.pytest_runtest_protocol(item=session.items[place], nextitem=session)
                except pytest.exit.Exception as stop:
                    self._pending.exit = (stop.msg, stop.returncode)
        finally:
            self._tear_down(mailbox)
            _save_coverage()

    def _exchange(self, mailbox: MailboxProxy) -> int | None:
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
