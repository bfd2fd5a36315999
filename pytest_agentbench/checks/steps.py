"""`steps:` one reward from those of a task's steps."""

from __future__ import annotations

from statistics import fmean
from typing import Literal

from pydantic import Field, FiniteFloat

from pytest_agentbench.checks.harbor import score_of
from pytest_agentbench.checks.protocol import Check, Submission
from pytest_agentbench.store.records import CheckResult


class StepsCheck(Check):
    steps: Literal["mean", "final"] = Field(description="Of the steps that ran, which rewards count.")
    at_least: FiniteFloat = Field(default=1, description="The lowest reward that passes.")

    @property
    def in_place(self) -> bool:
        return True

    @property
    def score_of_nothing(self) -> float:
        return 0.0

    def grade(self, work: Submission) -> CheckResult:
        found = list(work.rewards)
        if not found:
            return self.result(False, "no step came to its check")
        lines = [f"{step.name}: {score_of(own):g}" for step, own in zip(work.task.steps, found, strict=False)]
        lines += [f"{step.name}: not reached" for step in work.task.steps[len(found) :]]
        counted = found[-1:] if self.steps == "final" else found
        names = sorted({name for own in counted for name in own})
        work.rewards.append({name: fmean(own.get(name, 0) for own in counted) for name in names})
        reward = score_of(work.rewards[-1])
        return self.result(reward >= self.at_least, "; ".join(lines), score=reward)
