"""`pytest:` and `tests:` hold the agent to the tests that the task names, or that pass with its solution."""

from __future__ import annotations

import json
import re
import shlex
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from pytest_agentbench.checks.junit import FAILED, PASSED, TestResults, run_tests
from pytest_agentbench.checks.missing_program import require_programs
from pytest_agentbench.checks.protocol import Check, Submission
from pytest_agentbench.checks.verified_run import run_verified
from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.host_mounts import pytest_folder
from pytest_agentbench.jails.services import shell_text
from pytest_agentbench.store.records import TESTS_LEFT_OUT, CheckResult
from pytest_agentbench.suite.fields import Command, Texts
from pytest_agentbench.text import count, listed

_ADDS_XFAIL = re.compile(r"^\+.*(?:xfail|expectedFailure)", re.MULTILINE)
_MUST_PASS = (
    "The tests that must pass, each as `classname::name`. Default: those that pass with the solution, or all."
)


class InProcessCheck(Check):
    """A check that shares a process with the code under test, and so watches for forgeries."""

    @abstractmethod
    def results(self, work: Submission) -> TestResults:
        """Runs it once."""

    def grade(self, work: Submission) -> CheckResult:
        results = self.results(work)
        honest = self.reference(work, "solution") if results.forged else None
        if forged := [each for each in results.forged if not (honest and each in honest.forged)]:
            detail = (
                f"The code under test tampered with its check: {'; '.join(forged[:5])}.\n{results.output}"
            )
            return self.result(False, detail.strip(), reason="tampering")
        problem = self.problem(work, results)
        return self.result(not problem, f"{problem}\n{results.output}".strip())

    def problem(self, work: Submission, results: TestResults) -> str:
        return results.problem

    def reference(self, work: Submission, state: str) -> TestResults | None:
        """Returns the results with the task's `solution`, or `untouched`, if they can be had."""
        stored = work.reference and work.reference(
            self, state, lambda other: json.dumps(self.results(other)[:3])
        )
        return TestResults(*json.loads(stored)) if stored else None


class TestsOfTask(InProcessCheck):
    def required_tests(self) -> Sequence[str]:
        return ()

    def problem(self, work: Submission, results: TestResults) -> str:
        required, stand_ins = self.required_tests(), Counter[str]()
        if not results.passed:
            return results.problem
        if not required and self.needs_solution(work, results) and (solved := self._solved(work)):
            required = solved.passed
            if others := sorted(solved.tests.keys() - set(required)):
                work.labels[TESTS_LEFT_OUT] = f"{count(len(others), 'test')}: {listed(others, 3)}"
            # A case's name may hold something random.
            new = {name: status for name, status in results.tests.items() if name not in solved.tests}
            stand_ins.update(_function(name) for name in new if new[name] == PASSED)
            for name in (name for name in new if new[name] != PASSED):
                stand_ins[_function(name)] = 0
        if not required:
            return results.problem
        absent = [name for name in required if name not in results.tests]
        lacking = Counter(map(_function, absent)) - stand_ins
        if others := [name for name in required if results.tests.get(name, PASSED) != PASSED]:
            return f"{len(others)} of {len(required)} tests did not pass. The first is {others[0]}"
        return (
            f"Never ran: {listed([name for name in absent if _function(name) in lacking], 20)}"
            if lacking
            else ""
        )

    def needs_solution(self, work: Submission, results: TestResults) -> bool:
        """Whether what passes with the solution could change the verdict."""
        return True

    def _solved(self, work: Submission) -> TestResults | None:
        """A solution that fails tests, and makes none pass, is no measure."""
        solved = self.reference(work, "solution")
        if solved and FAILED in solved.tests.values():
            untouched = self.reference(work, "untouched")
            gained = untouched and Counter(map(_function, solved.passed)) - Counter(
                map(_function, untouched.passed)
            )
            return solved if gained else None
        return solved if solved and solved.passed else None


def _function(test: str) -> str:
    return test.partition("[")[0]


def _words(command: str | tuple[str, ...]) -> tuple[str, ...]:
    return tuple(shlex.split(command)) if isinstance(command, str) else command


def _names_report(command: str | tuple[str, ...]) -> str | tuple[str, ...]:
    if re.search(r"\bpytest\b", shell_text(command)) and "junit" not in shell_text(command).lower():
        raise ValueError("this must write JUnit XML to $JUNIT. Add --junitxml=$JUNIT")
    return command


class TestsCheck(TestsOfTask):
    uses_solution = True

    tests: Annotated[Command, AfterValidator(_names_report)] = Field(
        description="Runs tests, and writes JUnit XML to the file or folder `$JUNIT`."
    )
    must_pass: Texts = Field(default=(), description=_MUST_PASS)

    @property
    def test_paths(self) -> tuple[str, ...]:
        return (".",)

    def required_tests(self) -> Sequence[str]:
        return self.must_pass

    def results(self, work: Submission) -> TestResults:
        with work.fresh_jail() as jail:
            results, done = run_tests(jail, self.tests, work.task.check_timeout, work.packages)
        if not results.tests and not work.task.patch:
            require_programs(work.task, shell_text(self.tests), done.stderr, work.fresh_jail)
        work.in_time(done)
        return results


class PytestCheck(TestsOfTask):
    uses_solution = True

    pytest: Annotated[Command, AfterValidator(_words)] = Field(
        description="The tests' folder or files, and any options for pytest."
    )
    must_pass: Texts = Field(default=(), description=_MUST_PASS)

    @property
    def test_paths(self) -> tuple[str, ...]:
        return tuple(word.partition("::")[0] for word in self.pytest if not word.startswith("-")) or (".",)

    def required_tests(self) -> Sequence[str]:
        return self.must_pass

    def needs_solution(self, work: Submission, results: TestResults) -> bool:
        """The runner reads the tests' names from their source, but not those of their cases."""
        return bool(results.problem) or any(
            "[" in name or not name.startswith("validation.") for name in results.tests
        )

    def results(self, work: Submission) -> TestResults:
        hidden = work.task.validation
        for word in self.pytest:
            name = word.partition("::")[0]
            if name.split("/")[0] == "validation" and "validation" not in work.own_modules:
                raise CellFault("check_error", f"{name} is not in the workspace. Write it as /{name}.")
            if name.split("/")[:2] == ["", "validation"] and not (
                isinstance(hidden, Path) and hidden.joinpath(*name.split("/")[2:]).exists()
            ):
                raise CellFault(
                    "check_error", f"{name} does not exist. Put the tests in the task's validation/."
                )
        request = f"{pytest_folder()}\n{'marks' if _ADDS_XFAIL.search(work.diff) else ''}"
        return run_verified(work, "pytest", request, self.pytest)
