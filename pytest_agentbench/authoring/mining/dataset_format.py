"""Rows that name commits, as `agentbench mine` writes them: a task is the parent, and the commit is its solution."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import Field

from pytest_agentbench.authoring.mining.commits import CommitChange
from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.datasets import Dataset, Draft
from pytest_agentbench.suite.fields import ExistingPath, Text
from pytest_agentbench.suite.rows import read_rows

_NEEDED = ("id", "commit", "prompt", "fail_to_pass")
_TASK_KEYS = ("id", "prompt", "tags", "environment", "check_timeout")


def read(
    dataset: Dataset,
    *,
    repo: Annotated[ExistingPath, Field(description="With `commits`: the repository that has them.")],
    tests: Annotated[
        Text, Field(description="With `commits`: runs the test `{files}`, and writes `$JUNIT`.")
    ],
) -> Iterator[Draft]:
    if not dataset.path.resolve().is_relative_to(repo.resolve()):  # Else it is the project, which is hidden.
        dataset.hidden.append(repo)
    for line, row in read_rows(dataset.path, expect=(*_NEEDED, "pass_to_pass", "test_files", *_TASK_KEYS)):
        if missing := [name for name in _NEEDED if not row.get(name)]:
            raise UserError(
                f"this row has no '{missing[0]}'. Each needs: {', '.join(_NEEDED)}.", dataset.path, line
            )
        fixed, kept, files = (row.get(name) or [] for name in ("fail_to_pass", "pass_to_pass", "test_files"))
        if not (isinstance(fixed, list) and isinstance(kept, list) and isinstance(files, list)):
            raise UserError(
                'tests and their files are lists, like ["a", "b"]. Correct this row.', dataset.path, line
            )
        try:
            change = CommitChange(repo, str(row["commit"]))
            folders = change.folders()
        except UserError as error:
            raise UserError(error.problem, dataset.path, line) from None
        command = command_for(str(row.get("tests") or tests), list(map(str, files)))
        keys = {key: row[key] for key in _TASK_KEYS if key in row} | folders._asdict()
        if change.removed:
            keys["solution_command"] = f"cp -R /solution/. . && rm -f -- {shlex.join(change.removed)}"
        check = {"tests": command, "must_pass": [*fixed, *kept]}
        yield Draft({**keys, "git": "fresh", "checks": [check]}, dataset.path, line, row)


def command_for(template: str, files: Sequence[str]) -> str:
    """Returns the command that lays the hidden tests over the workspace, and runs these files of it."""
    words = shlex.join(f"./{name}" if name.startswith("-") else name for name in files)
    return f"cp -RP --remove-destination /validation/. . && {template.replace('{files}', words)}"
