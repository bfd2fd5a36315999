"""The controller's hooks for the end of a run: the reports, the summary and the exit code."""

from __future__ import annotations

import signal
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Literal

import pytest

from pytest_agentbench.errors import INCONCLUSIVE, shown_path
from pytest_agentbench.gc_pause import gc_paused
from pytest_agentbench.plugin.modes import mode_of
from pytest_agentbench.plugin.test_reports import STATUS, gate_reports
from pytest_agentbench.run.controller import Controller
from pytest_agentbench.store.results import Results
from pytest_agentbench.text import for_terminal

if TYPE_CHECKING:
    from pytest_agentbench.analysis.findings import Findings

_TONES = {"good": {"green": True}, "bad": {"red": True}, "warn": {"yellow": True}, "bold": {"bold": True}}
_CATEGORIES = {
    "measured": ("measured", "m", "MEASURED"),
    "error": ("error", "E", "ERROR"),
    "not_run": ("skipped", "s", "NOT RUN"),
}
_OURS_TO_SET = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


class SessionFinish:
    def __init__(self, config: pytest.Config, controller: Controller) -> None:
        assert controller.coordinator is not None
        self._config, self._controller, self._coordinator = config, controller, controller.coordinator
        self._expected_failures: list[str] = []
        self._counted = len(controller.plan.cells) if controller.plan else 0
        self._other_failure = False
        self._interrupted = False
        self._reporting_gates = False
        self._lines: list[tuple[str, str]] = []
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            restoring = ExitStack()
            restoring.callback(signal.signal, signal.SIGTERM, before)
            config.add_cleanup(restoring.close)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        if self._reporting_gates:
            return ("failed" if report.failed else "", "", "")
        status = getattr(report, STATUS, None)
        return (
            ("failed", "F", "FAILED")
            if status == "failed" and report.failed
            else _CATEGORIES.get(status or "")
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._count_needed_items()
        if hasattr(report, STATUS):
            if getattr(report, STATUS) in ("failed", "error"):
                self._expected_failures.append(report.nodeid)
        elif report.failed and not self._reporting_gates:
            self._other_failure = True

    def _count_needed_items(self) -> None:
        """Makes pytest's percentage follow a schedule, whose cells are not those that it collected."""
        if self._coordinator.handout.queues:
            session: Any = self._config.pluginmanager.get_plugin("session")
            due, maxfail = self._coordinator.handout.size, self._config.getoption("maxfail")
            session.testscollected += due - self._counted
            self._counted = due
            if maxfail and session.testsfailed >= maxfail:  # xdist's workers do not hear of it.
                self._coordinator.handout.close()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._other_failure |= report.failed

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._interrupted = excinfo.type is KeyboardInterrupt or "keyboard-interrupt" in str(excinfo.value)

    # Before the JUnit file and the cache of failures are written.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        maxfail = self._config.getoption("maxfail")
        failed_out = bool(maxfail and session.testsfailed >= maxfail) and not self._interrupted
        # The cells' own failures are all that pytest counted, unless it counted more than we saw.
        other_failure = self._other_failure or session.testsfailed > len(self._expected_failures)
        why = (
            "it was interrupted" if self._interrupted else "-x stopped it" if failed_out else "pytest stopped"
        )
        results = self._coordinator.close(why)
        if not mode_of(self._config).reports:
            return
        for nodeid in self._expected_failures:
            self._tell_last_failed(nodeid, "failed")
        code = self._report(results)
        if session.exitstatus in _OURS_TO_SET or failed_out:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED if other_failure else code

    @gc_paused()
    def _report(self, results: Results) -> int:
        from pytest_agentbench.analysis.findings import build_findings
        from pytest_agentbench.report.files import write_reports
        from pytest_agentbench.report.terminal import pointer_lines, summary_lines

        assert results.folder is not None
        findings = build_findings(results, self._controller.baseline)
        self._lines, code = summary_lines(findings), findings.exit_code
        self._log_gates(findings, results)
        folder = shown_path(results.folder)
        try:
            write_reports(results, findings, results.folder, self._controller.baseline)
        except OSError as error:
            self._lines.append((f"The reports could not be written to {folder}: {error.strerror}.", "bad"))
            return code or INCONCLUSIVE
        self._lines += pointer_lines(results.folder)
        if (
            any(
                not cell.outcome.status.final and cell.outcome.reason != "not_recorded"
                for cell in results.cells
            )
            and code
            and not results.run.debugging
        ):
            money = " and a higher budget" * any(cell.outcome.reason == "budget" for cell in results.cells)
            self._lines.append(
                (f"To finish it, run the same command with --resume --run-dir={folder}{money}", "")
            )
        return code

    def _log_gates(self, findings: Findings, results: Results) -> None:
        self._reporting_gates = True
        for name, suite in findings.suites.items():
            for gate in suite.gates:
                for report in gate_reports(
                    results.suites[name].path or name, name, gate.gate, gate.outcome, gate.reason
                ):
                    self._config.hook.pytest_runtest_logreport(report=report)
                self._tell_last_failed(report.nodeid, "passed")
        self._reporting_gates = False

    def _tell_last_failed(self, nodeid: str, outcome: Literal["passed", "failed"]) -> None:
        """`--lf` is to rerun failed cells, though they were expected to fail, and cannot rerun a gate."""
        if cache := self._config.pluginmanager.get_plugin("lfplugin"):
            cache.pytest_runtest_logreport(pytest.TestReport(nodeid, ("", 0, ""), {}, outcome, None, "call"))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            terminalreporter.write_sep("=", "agentbench")
        for text, tone in self._lines:
            terminalreporter.write_line(for_terminal(text), **_TONES.get(tone, {}))
