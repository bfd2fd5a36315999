"""`python:` a program that must run to its end."""

from __future__ import annotations

import ast
import re
from typing import Annotated

from pydantic import AfterValidator, Field

from pytest_agentbench.checks.code import code_of, syntax_error
from pytest_agentbench.checks.junit import TestResults
from pytest_agentbench.checks.protocol import Submission
from pytest_agentbench.checks.tests import InProcessCheck
from pytest_agentbench.checks.verified_run import run_verified
from pytest_agentbench.suite.fields import Text
from pytest_agentbench.suite.templates import ANSWER, ANSWER_CODE, ANSWER_TEXT

_SLOTS = re.compile(f"({ANSWER}|{ANSWER_CODE}|{ANSWER_TEXT})")


def _program(source: str) -> str:
    if not source.strip():
        raise ValueError("an empty program would pass anything. Write what must hold, such as an assert")
    if not _SLOTS.search(source) and (error := syntax_error(source)):
        raise ValueError(f"this is not valid Python: {error}. Correct it")
    if not _SLOTS.search(source) and any(map(_is_set_of_set, ast.walk(ast.parse(source)))):
        raise ValueError("outside a dataset, the only template is {{ answer }}, which is what the agent said")
    return source


def _is_set_of_set(node: ast.AST) -> bool:
    """What `{{ name }}` is to Python, and never what was meant."""
    return isinstance(node, ast.Set) and any(isinstance(item, ast.Set) for item in node.elts)


class PythonCheck(InProcessCheck):
    takes_answer = True

    python: Annotated[Text, AfterValidator(_program)] = Field(
        description="Must run to its end. It may hold `{{ answer }}`, `{{ answer | code }}` or `{{ answer | text }}`."
    )

    def results(self, work: Submission) -> TestResults:
        source = ""
        for piece in _SLOTS.split(self.python):
            if piece == ANSWER_CODE:
                source += code_of(work.answer, after=source)
            else:
                source += {ANSWER: work.answer, ANSWER_TEXT: repr(work.answer)}.get(piece, piece)
        own_text = self.python.replace("\0", "")
        return run_verified(work, "python", f"{own_text}\0{source}")
