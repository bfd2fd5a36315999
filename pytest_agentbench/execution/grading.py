"""Runs a task's checks on finished work, and gives the outcome."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import cast

from pytest_agentbench.checks.judge import JudgeCheck
from pytest_agentbench.checks.protocol import Check, Submission
from pytest_agentbench.errors import CellFault
from pytest_agentbench.execution.faults import Phase, deciding_fault, fault_of
from pytest_agentbench.store.records import CheckResult, Outcome, Status, Work
from pytest_agentbench.suite.tasks import Task
from pytest_agentbench.text import clip

EXCERPT = 2000


def run_checks(work: Submission, log: Callable[[str], None]) -> list[CheckResult]:
    results = []
    for check, name in zip(work.task.checks, work.task.check_names, strict=True):
        try:
            result = cast("Check", check).grade(work)
        except CellFault as error:
            fault = fault_of(Phase.CHECKS, error)
            result = CheckResult(name, False, reason=fault.reason, detail=fault.detail)
        log(f"== {name}: {'passed' if result.passed else result.reason} ==\n{result.detail}".strip())
        score = check.score_of_nothing if result.score is None else result.score
        detail = "" if result.passed else clip(result.detail, EXCERPT)
        required = check.required or result.reason == "tampering"
        results.append(replace(result, name=name, score=score, detail=detail, required=required))
    return results


def candidate_metrics(grades: Sequence[Sequence[CheckResult]]) -> dict[str, float]:
    passes = [all(result.passed for result in results if result.required) for results in grades]
    if not passes:
        return {}
    return {
        "candidate_first": float(passes[0]),
        "candidate_mean": fmean(passes),
        "candidate_any": float(any(passes)),
    }


def outcome_of(
    task: Task, work: Work, checks: Sequence[CheckResult], passing: Status = Status.PASSED
) -> Outcome:
    required = [check for check in checks if check.required]
    fault = deciding_fault(work.fault, required)
    status = fault.status if fault else passing
    scores = [check.score for check in required if check.score is not None]
    if work.fault:  # Work that did not end well earns nothing, whatever it left.
        scores = [
            check.score_of_nothing for check in task.required_checks if check.score_of_nothing is not None
        ]
    if status is Status.FAILED and passing is Status.MEASURED:
        status = Status.MEASURED
    return Outcome(
        status=status,
        reason=fault.reason if fault else None,
        detail=clip(fault.detail, EXCERPT + 200) if fault else "",
        score=fmean(scores) if scores and status.final else None,
        seconds=work.seconds,
        checks=tuple(checks),
        metrics=work.metrics,
        labels=work.labels,
        claim=work.claim,
        unmetered=work.unmetered,
        opened=work.opened,
        evidence=work.evidence,
        changed=work.changed,
    )


def rubrics_of(task: Task) -> dict[str, str]:
    if not any(isinstance(check, JudgeCheck) for check in task.checks):
        return {}
    named = zip(task.check_names, task.checks, strict=True)
    return {name: check.judge for name, check in named if isinstance(check, JudgeCheck)}
