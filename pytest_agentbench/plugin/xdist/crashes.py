"""What becomes of a cell whose worker has died, or whose host is cut off."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import pytest

from pytest_agentbench.plugin.test_reports import STATUS, nodeid_of_trial, show_outcome
from pytest_agentbench.run.coordinator import Coordinator
from pytest_agentbench.run.messages import Plan
from pytest_agentbench.store.records import CellKey


class CrashHandler:
    def __init__(self, plan: Plan, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._cells = {nodeid: key for key, nodeid in plan.cells.items()}
        self._suites = {suite.info.name: suite.info for suite in plan.suites}

    def lost(self, report: pytest.TestReport, key: CellKey, why: str, *, again: bool = False) -> bool:
        """Makes the report of a dead worker's item that of its cell. Returns whether to run it again."""
        again = again and key not in self._coordinator.ended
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
        node, nodeid = vars(report)["node"], report.nodeid
        if (key := self._cells.get(nodeid)) is None:
            return
        is_scheduled, cut_off = bool(self._coordinator.handout.queues), _is_remote(node)
        if is_scheduled:  # The item stood for whichever cells the worker was given.
            if (key := self._coordinator.handout.cell_of(node.workerinput["workerid"])) is None:
                return
            known, its_id = next((each, name) for name, each in self._cells.items() if each[:3] == key[:3])
            report.nodeid = nodeid_of_trial(its_id, known, key)
        why = "its worker's host was lost" if cut_off else "its worker died"
        if self.lost(report, key, why, again=cut_off) or is_scheduled:
            with suppress(NotImplementedError):  # Such a scheduler hands the item out again by itself.
                sched.mark_test_pending(nodeid)
        getattr(sched, "pending", []).sort()  # xdist puts a dead worker's other items last.


def _is_remote(node: Any) -> bool:
    return bool(node.workerinput["agentbench"]["remote"])
