"""`score:` a command that prints a number."""

from __future__ import annotations

import math
from typing import Self

from pydantic import Field, FiniteFloat, model_validator

from pytest_agentbench.checks.protocol import Check, Submission
from pytest_agentbench.store.records import CheckResult
from pytest_agentbench.suite.fields import Command


class ScoreCheck(Check):
    score: Command = Field(description="Prints a number as its last line, or `invalid`, and exits with 0.")
    at_least: FiniteFloat | None = Field(
        default=None, description="The lowest score that passes. Default: any."
    )
    range: tuple[FiniteFloat, FiniteFloat] | None = Field(
        default=None,
        description="The lowest and highest score there can be. Work with no score gets the lowest, else 0.",
    )

    @property
    def score_range(self) -> tuple[float, float] | None:
        return self.range

    @property
    def score_of_nothing(self) -> float:
        return self.range[0] if self.range else 0.0

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("'range' is [lowest, highest]. Put the lower number first")
        return self

    def grade(self, work: Submission) -> CheckResult:
        done = work.run(self.score)
        last = done.stdout.strip().rpartition("\n")[2].strip()
        if done.returncode:
            return self.result(False, f"{done.output}\nIt exited with {done.returncode}.".strip())
        if last.lower().startswith("invalid"):
            return self.result(False, done.output, reason="invalid_answer")
        try:
            score = float(last)
        except ValueError:
            score = math.nan
        low, high = self.range or (-math.inf, math.inf)
        if not (math.isfinite(score) and low <= score <= high):
            wanted = f"a number from {low:g} to {high:g}" if self.range else "a number"
            return self.result(False, f"{done.output}\nIts last line is not {wanted}.".strip())
        if self.at_least is not None and score < self.at_least:
            return self.result(False, f"{done.output}\n{score:g} is under {self.at_least:g}.", score=score)
        return self.result(True, done.output, score=score)
