"""Recorded answers, for a `replay` arm or a script's `replay` step."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.rows import read_rows

_COLUMNS = ("task_id", "completion")


def read_recording(file: Path) -> dict[str, list[str]]:
    answers = defaultdict(list)
    for line, row in read_rows(file, expect=_COLUMNS):
        for name in _COLUMNS:
            if not isinstance(row.get(name), str | int | float):
                raise UserError(
                    f"this row has no text under '{name}'. Give each a task_id and a completion.", file, line
                )
        task, completion = (str(getattr(row[name], "written", row[name])) for name in _COLUMNS)
        answers[task.strip()].append(completion)
    return dict(answers)
