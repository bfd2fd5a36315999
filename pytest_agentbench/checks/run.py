"""`run:` a command that must exit with 0."""

from __future__ import annotations

import re

from pydantic import Field

from pytest_agentbench.checks.protocol import Check, Submission
from pytest_agentbench.jails.services import shell_text
from pytest_agentbench.store.records import CheckResult
from pytest_agentbench.suite.fields import Command

_RUNS_TESTS = re.compile(r"\b(?:pytest|python3?|node|jest|vitest|mocha) +([^;&|<>]*)")


class RunCheck(Check):
    run: Command = Field(description="Must exit with 0. A string goes to the shell; a list does not.")

    @property
    def test_paths(self) -> tuple[str, ...]:
        command = shell_text(self.run)
        return tuple(
            word for found in _RUNS_TESTS.findall(command) for word in re.findall(r"[\w./-]+", found)
        )

    def grade(self, work: Submission) -> CheckResult:
        done = work.run(self.run)
        ending = f"\nIt exited with {done.returncode}." if done.returncode else ""
        return self.result(done.returncode == 0, (done.output + ending).strip())
