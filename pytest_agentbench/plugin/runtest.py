"""Runs a cell as a pytest item: admits it, records its outcome, and only then lets pytest report it."""

from __future__ import annotations

import traceback
from collections.abc import Collection, Generator, Mapping
from subprocess import Popen

import pytest

from pytest_agentbench.errors import CellFault, shown_path
from pytest_agentbench.execution.attempt import Attempt
from pytest_agentbench.execution.prepare.suite import PreparedSuite
from pytest_agentbench.execution.scratch_pool import ScratchPool
from pytest_agentbench.plugin.state import ATTEMPT, CELL
from pytest_agentbench.plugin.suite_registry import SuiteRegistry
from pytest_agentbench.plugin.test_reports import show_outcome
from pytest_agentbench.run.artifact_store import Site
from pytest_agentbench.store.records import SKIPPED, Fault, Outcome
from pytest_agentbench.text import clip, printable

_REFUSED = pytest.StashKey[Outcome]()
_LONGEST_SECTION = 20_000
_REASON_OF_TIMEOUT = {"setup": "setup", "agent": "timeout", "checks": "check_timeout"}
_REASON_OF_CRASH = {"setup": "setup", "agent": "agent_error", "checks": "check_error"}


class CellRunner:
    def __init__(
        self,
        site: Site,
        prepared_suites: Mapping[str, PreparedSuite],
        gated: Collection[str],
        registry: SuiteRegistry,
    ) -> None:
        self.site = site
        self._prepared_suites = prepared_suites
        self._scratch_pool = ScratchPool(site.scratch)
        self._gated = gated
        self._functions = {entry.suite.name: entry.sources for entry in registry.entries.values()}
        self._removal: Popen[bytes] | None = None
        self.current: Attempt | None = None

    # After pytest has looked at skip marks, and before it sets up any fixture.
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if (key := item.stash.get(CELL, None)) is None:
            return
        begun = self.site.coordinator.begin(key)
        if isinstance(begun, Outcome):
            item.stash[_REFUSED] = begun
            pytest.skip()
        in_python = key.task in self._functions[key.suite]
        self.current = item.stash[ATTEMPT] = Attempt(
            key, begun, self._prepared_suites[key.suite], self.site, self._scratch_pool, in_python=in_python
        )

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
                outcome = attempt.conclude(_fault_of(call, report, attempt))
            elif _REFUSED in item.stash:
                outcome = item.stash[_REFUSED]
            else:
                outcome = self.site.coordinator.skip(key, str(call.excinfo and call.excinfo.value))
            evidence = shown_path(self.site.folder / attempt.evidence_folder) if attempt else None
            # pytest explains a failed assertion, or a fault in a fixture, better than we could.
            own_words = (
                call.excinfo is not None and not call.excinfo.errisinstance(CellFault) and report.failed
            )
            own_words = own_words and outcome.reason in ("check_failed", "check_error", "setup")
            show_outcome(report, key, outcome, evidence, gated=key.suite in self._gated, keep_trace=own_words)
            item.user_properties = list(report.user_properties)
        elif call.when == "teardown" and attempt:
            del item.stash[ATTEMPT]
            self._close()
        clean = self._prepared_suites[key.suite].redactor.text
        report.sections = [
            (name, printable(clip(clean(text), _LONGEST_SECTION))) for name, text in report.sections
        ]
        if report.longrepr and not isinstance(report.longrepr, tuple):
            text = str(report.longrepr)
            if (safe := printable(clip(clean(text), _LONGEST_SECTION))) != text:
                report.longrepr = safe
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        """On Ctrl-C no teardown is reported, and the jail must go all the same."""
        try:
            return (yield)
        finally:
            self._close()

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
    if call.excinfo is None:
        # An assertion in a subtest, or a strict xfail, fails the report with no exception.
        return Fault("check_failed", report.longreprtext) if report.failed else None
    error = call.excinfo.value
    if isinstance(error, CellFault):
        return Fault(error.reason, error.detail)
    if isinstance(error, pytest.skip.Exception):
        return Fault("stopped", f"{SKIPPED}{error}")
    if isinstance(error, pytest.fail.Exception) and str(error).startswith("Timeout"):
        return Fault(_REASON_OF_TIMEOUT[attempt.phase], str(error))
    said = "".join(traceback.format_exception_only(error)).strip()
    # No answer of an agent's can make a name unknown, or take an attribute from one of our own objects.
    of_ours = isinstance(error, AttributeError) and type(error.obj).__module__.startswith("pytest_agentbench")
    if attempt.in_python and call.when == "call" and (of_ours or isinstance(error, NameError | ImportError)):
        return Fault("check_error", said)
    judged = isinstance(error, AssertionError | pytest.fail.Exception) or attempt.phase == "checks"
    if attempt.in_python and call.when == "call" and judged:
        return Fault("check_failed", said)
    if isinstance(error, OSError) and attempt.phase != "setup":
        return Fault("jail", said)
    return Fault(
        _REASON_OF_CRASH[attempt.phase], "".join(traceback.format_exception(error, limit=-4)).strip()
    )
