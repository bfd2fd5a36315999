"""`pytest:` tests that must each be seen to pass."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from pytest_agentbench.checks.protocol import Check, Submission
from pytest_agentbench.checks.verified_run import run_verified
from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.host_mounts import pytest_folder
from pytest_agentbench.store.records import CheckResult
from pytest_agentbench.suite.fields import Command


def _words(command: str | tuple[str, ...]) -> tuple[str, ...]:
    return tuple(shlex.split(command)) if isinstance(command, str) else command


class PytestCheck(Check):
    pytest: Annotated[Command, AfterValidator(_words)] = Field(
        description="The tests' folder or files, and any options for pytest."
    )

    def grade(self, work: Submission) -> CheckResult:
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
        return self.result(*run_verified(work, "pytest", str(pytest_folder()), self.pytest))
