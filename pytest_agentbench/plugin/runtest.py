"""Runs a cell as a pytest item: starts it, records its outcome, and only then lets pytest report it."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Generator
from functools import wraps
from subprocess import Popen

import pytest

from pytest_agentbench.errors import CellFault, shown_path
from pytest_agentbench.execution.attempt import Attempt
from pytest_agentbench.execution.context import RunContext
from pytest_agentbench.execution.faults import Ending, fault_of
from pytest_agentbench.plugin.state import ATTEMPT, CELL
from pytest_agentbench.plugin.suite_registry import SuiteRegistry
from pytest_agentbench.plugin.test_reports import show_outcome
from pytest_agentbench.store.records import RUNS_AGAIN, SKIPPED, Fault, Outcome
from pytest_agentbench.text import clip, for_terminal

_REFUSED = pytest.StashKey[Outcome]()
_RUNS_AGAIN = pytest.StashKey[bool]()
_LONGEST_SECTION = 20_000


class CellRunner:
    def __init__(self, context: RunContext, gated: Collection[str], registry: SuiteRegistry) -> None:
        self.context = context
        self._gated = gated
        self._functions = {entry.suite.name: entry.sources for entry in registry.entries.values()}
        self._removal: Popen[bytes] | None = None
        self.current: Attempt | None = None

    # After pytest has looked at skip marks, and before it sets up any fixture.
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if (key := item.stash.get(CELL, None)) is None:
            return
        started = self.context.coordinator.begin(key)
        if isinstance(started, Outcome):
            item.stash[_REFUSED] = started
            pytest.skip()
        in_python = key.task in self._functions[key.suite]
        self.current = item.stash[ATTEMPT] = Attempt(key, started, self.context, in_python=in_python)

    # After a plugin for async tests has had the chance to take it, and before pytest refuses it.
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> None:
        if CELL in pyfuncitem.stash and inspect.iscoroutinefunction(test := pyfuncitem.obj):
            import asyncio

            pyfuncitem.obj = wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if (key := item.stash.get(CELL, None)) is None:
            return report
        attempt = item.stash.get(ATTEMPT, None)
        if call.when == "call" or (call.when == "setup" and call.excinfo):
            if attempt:
                outcome = attempt.finish(_fault_of(call, report, attempt))
            elif _REFUSED in item.stash:
                outcome = item.stash[_REFUSED]
            else:
                outcome = self.context.coordinator.skip(key, str(call.excinfo and call.excinfo.value))
            evidence = (
                shown_path(self.context.artifacts.folder / attempt.evidence.folder) if attempt else None
            )
            # pytest explains a failed assertion, or a fault in a fixture, better than we could.
            keep_trace = (
                call.excinfo is not None and not call.excinfo.errisinstance(CellFault) and report.failed
            )
            keep_trace = keep_trace and outcome.reason in ("check_failed", "check_error", "setup")
            show_outcome(
                report, key, outcome, evidence, gated=key.suite in self._gated, keep_trace=keep_trace
            )
            item.user_properties = list(report.user_properties)
            item.stash[_RUNS_AGAIN] = outcome.detail == RUNS_AGAIN
        elif call.when == "teardown" and attempt:
            del item.stash[ATTEMPT]
            self._close()
        clean = self.context.suites[key.suite].redactor.text
        report.sections = [
            (name, for_terminal(clip(clean(text), _LONGEST_SECTION))) for name, text in report.sections
        ]
        if report.longrepr and not isinstance(report.longrepr, tuple):
            text = str(report.longrepr)
            safe = for_terminal(clip(clean(text), _LONGEST_SECTION))
            # In CI, the short summary has the exception's whole message, without the margin that it has here.
            message = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
            if safe != text or for_terminal(message) != message:
                report.longrepr = safe
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        """On Ctrl-C no teardown is reported, and the jail must go all the same."""
        if CELL in item.stash and item.config.pluginmanager.has_plugin("rerunfailures"):
            item.add_marker(pytest.mark.flaky(reruns=0), append=False)  # It would only be reported twice.
        try:
            result = yield
        finally:
            self._close()
        if item.stash.get(_RUNS_AGAIN, False):
            del item.stash[_RUNS_AGAIN]
            item.ihook.pytest_runtest_protocol(item=item, nextitem=nextitem)
        return result

    def _close(self) -> None:
        attempt, self.current = self.current, None
        if attempt and (removal := attempt.close()):
            self._await_removal()
            self._removal = removal

    def pytest_unconfigure(self) -> None:
        self._await_removal()

    def _await_removal(self) -> None:
        if self._removal:
            self._removal.wait()


def _fault_of(call: pytest.CallInfo[None], report: pytest.TestReport, attempt: Attempt) -> Fault | None:
    phase = attempt.phase(in_body=call.when == "call")
    if call.excinfo is None:
        # An assertion in a subtest, or a strict xfail, fails the report with no exception.
        return (
            fault_of(phase, AssertionError(report.longreprtext), Ending.ASSERTION) if report.failed else None
        )
    error = call.excinfo.value
    if isinstance(error, pytest.skip.Exception):
        return Fault("stopped", f"{SKIPPED}{error}")
    if isinstance(error, pytest.fail.Exception):
        return fault_of(
            phase, error, Ending.TIMEOUT if str(error).startswith("Timeout") else Ending.ASSERTION
        )
    return fault_of(phase, error)
