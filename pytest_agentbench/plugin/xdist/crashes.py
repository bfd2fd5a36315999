"""What becomes of a cell whose worker has died, or whose host is cut off."""

from __future__ import annotations

from typing import Any

import pytest

from pytest_agentbench.plugin.test_reports import STATUS, show_outcome
from pytest_agentbench.run.coordinator import Coordinator
from pytest_agentbench.run.messages import Plan


class CrashHandler:
    def __init__(self, plan: Plan, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._cells = {nodeid: key for key, nodeid in plan.cells.items()}
        self._suites = {suite.info.name: suite.info for suite in plan.suites}

    def lost(self, report: pytest.TestReport, why: str, *, again: bool = False) -> bool:
        """Makes the report of a dead worker's item that of its cell. Returns whether to run it again."""
        if (key := self._cells.get(report.nodeid)) is None:
            return False
        again = again and not self._coordinator.has_ended(key)
        outcome = self._coordinator.abandon(key, why, again=again)
        report.when = "call"
        show_outcome(report, key, outcome, None, gated=bool(self._suites[key.suite].gates))
        if again:
            report.outcome, report.longrepr = "skipped", (report.fspath, 1, f"{why}, so it runs again")
            vars(report).pop("wasxfail", None)
            setattr(report, STATUS, "not_run")
        return again

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """xdist replaces a lost worker with one in the same place, and breaks off if that is out of reach."""
        if error and _is_remote(node):
            node.gateway.spec = type(node.gateway.spec)("execmodel=main_thread_only//popen")

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, report: pytest.TestReport, sched: Any) -> None:
        """A cell that may have killed its own worker is not tried again. One whose host was cut off is."""
        cut_off = _is_remote(vars(report)["node"])
        if self.lost(report, "its worker's host was lost" if cut_off else "its worker died", again=cut_off):
            sched.mark_test_pending(report.nodeid)
        # xdist puts a dead worker's other items last, and the rest may be waiting for their results.
        getattr(sched, "pending", []).sort()


def _is_remote(node: Any) -> bool:
    return bool(node.workerinput["agentbench"]["remote"])
