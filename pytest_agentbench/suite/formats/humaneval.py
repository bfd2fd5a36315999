"""HumanEval: each row is the start of a function, and a test that defines `check`."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.datasets import Dataset, Draft
from pytest_agentbench.suite.rows import read_rows
from pytest_agentbench.suite.templates import ANSWER_CODE

_NEEDED = ("task_id", "prompt", "entry_point", "test")


def read(dataset: Dataset) -> Iterator[Draft]:
    for line, row in read_rows(dataset.path, expect=(*_NEEDED, "canonical_solution")):
        for name in _NEEDED:
            if row.get(name) in (None, ""):
                message = f"this row has no '{name}'. A HumanEval row has: {', '.join(_NEEDED)}."
                raise UserError(message, dataset.path, line)
        program = f"{row['prompt']}{ANSWER_CODE}\n{row['test']}\ncheck({row['entry_point']})\n"
        keys = {
            "id": row["task_id"],
            "prompt": row["prompt"],
            "data": {"entry_point": row["entry_point"]},
            "solution_answer": row.get("canonical_solution"),
            "check_timeout": 20,
            "checks": [{"python": program}],
        }
        yield Draft(keys, dataset.path, line, row)
