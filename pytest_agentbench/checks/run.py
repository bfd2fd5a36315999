"""`run:` a command that must exit with 0."""

from __future__ import annotations

from pydantic import Field

from pytest_agentbench.checks.protocol import Check, Submission
from pytest_agentbench.store.records import CheckResult
from pytest_agentbench.suite.fields import Command


class RunCheck(Check):
    run: Command = Field(description="Must exit with 0. A string goes to the shell; a list does not.")

    def grade(self, work: Submission) -> CheckResult:
        done = work.run(self.run)
        ending = f"\nIt exited with {done.returncode}." if done.returncode else ""
        return self.result(done.returncode == 0, (done.output + ending).strip())
