"""MBPP, whole or sanitized: each row asks for a function in a sentence, and tests it with asserts."""

from __future__ import annotations

import ast
import json
import warnings
from collections.abc import Iterator
from contextlib import suppress

from pytest_agentbench.suite.datasets import Dataset, Draft
from pytest_agentbench.suite.fields import Place
from pytest_agentbench.suite.rows import read_rows
from pytest_agentbench.suite.templates import ANSWER_CODE

_COLUMNS = ("task_id", "text", "prompt", "code", "test_list", "test_setup_code", "test_imports")


def read(dataset: Dataset) -> Iterator[Draft]:
    for line, row in read_rows(dataset.path, expect=_COLUMNS):
        place = Place(dataset.path, line)
        text = row.get("text") or row.get("prompt")
        tests, imports = (_statements(row.get(name), name, place) for name in ("test_list", "test_imports"))
        for name, value in {"task_id": row.get("task_id"), "text": text, "test_list": tests}.items():
            if value in (None, "", []):
                raise place.error(
                    f"this row has no '{name}'. An MBPP row has: task_id, text (or prompt), test_list."
                )
        # Set-up code may use the answer's classes. Only an assert tells the function's name.
        program = [*imports, ANSWER_CODE, str(row.get("test_setup_code") or ""), *tests]
        keys = {
            "id": str(row["task_id"]).strip().removesuffix(".0"),  # As a spreadsheet may write it.
            "prompt": f"{text}\nYour Python code must pass this test:\n\n{tests[0]}\n",
            "solution_answer": row.get("code"),
            "check_timeout": 20,
            "checks": [{"python": "\n".join(program) + "\n"}],
        }
        yield Draft(keys, dataset.path, line, row)


def _statements(value: object, name: str, place: Place) -> list[str]:
    with warnings.catch_warnings(action="ignore"):  # Its regular expressions have bare backslashes.
        items = _listed(value) if isinstance(value, str) else value or []
        if not (isinstance(items, list) and all(isinstance(item, str) for item in items)):
            raise place.error(
                f'\'{name}\' should be a list of Python statements. Write it as ["...", "..."].'
            )
        statements = [item.strip() for item in items if item.strip()]
        for statement in statements:
            try:
                ast.parse(statement)
            except (SyntaxError, ValueError) as error:
                raise place.error(f"'{name}' holds what is not valid Python: {error}. Correct it.") from None
    return statements


def _listed(text: str) -> object:
    """A CSV file holds a list as JSON or Python wrote it."""
    for decode in (json.loads, ast.literal_eval):
        with suppress(SyntaxError, ValueError, RecursionError):
            return decode(text)
    return [text]
