"""A run's grades against people's labels. `agentbench calibrate --json` is these classes, field for field."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pytest_agentbench.analysis.columns import cells_by_arm
from pytest_agentbench.errors import UserError
from pytest_agentbench.stats.calibration import Corrected, corrected_rate, kappa
from pytest_agentbench.store.records import FORMAT, CellKey, Status, SuiteInfo
from pytest_agentbench.store.results import CellResult, Results

_Pair = tuple[bool, bool]
"""A label, and the run's grade."""


@dataclass(frozen=True)
class CorrectedRate:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Agreement:
    labelled: int
    agreed: int
    agreement: float | None
    kappa: float | None
    false_passes: int
    false_pass_rate: float | None
    """Of the cells that people failed, the share that the run passed."""
    false_failures: int
    false_failure_rate: float | None
    """Of the cells that people passed, the share that the run failed."""


@dataclass(frozen=True)
class ArmCalibration(Agreement):
    cells: int
    judged: float
    corrected: CorrectedRate | None
    """None for an arm with no label."""
    difference: CorrectedRate | None
    """Its corrected rate minus the control's."""


@dataclass(frozen=True)
class Calibration(Agreement):
    format: int
    synthetic: bool
    unlabelled_rows: int
    ungraded: int
    """Labelled cells that the run neither passed nor failed."""
    suites: Mapping[str, Mapping[str, ArmCalibration]]


def calibrate(results: Results, labels: Mapping[CellKey, bool], unlabelled_rows: int = 0) -> Calibration:
    suites: dict[str, dict[str, ArmCalibration]] = defaultdict(dict)
    every_pair: list[_Pair] = []
    for suite in results.suites:
        control: Corrected | None = None
        for place, (arm, cells) in enumerate(cells_by_arm(results, suite).items()):
            grades = {
                cell.key: _grade_of(cell, results.suites[suite])
                for cell in cells
                if cell.outcome.status in (Status.PASSED, Status.FAILED)
            }
            if not grades:
                continue
            labelled = [(labels[key], grade) for key, grade in grades.items() if key in labels]
            pairs = [(label, grade.judged) for label, grade in labelled]
            every_pair += pairs
            verdicts = np.array([all(grade) for grade in grades.values()], dtype=float)
            errors = np.array([(label - grade.judged) * grade.rest for label, grade in labelled], dtype=float)
            rate = corrected_rate(verdicts, errors) if pairs else None
            suites[suite][arm] = ArmCalibration(
                **vars(_agreement(pairs)),
                cells=len(grades),
                judged=float(verdicts.mean()),
                corrected=CorrectedRate(*rate.interval()) if rate else None,
                difference=CorrectedRate(*rate.minus(control).interval(-1)) if rate and control else None,
            )
            control = control if place else rate
    if not every_pair:
        raise UserError(
            "none of the labelled cells passed or failed in this run. Label others.", results.folder
        )
    return Calibration(
        **vars(_agreement(every_pair)),
        format=FORMAT,
        synthetic=any(model.synthetic for info in results.suites.values() for model in info.models.values()),
        unlabelled_rows=unlabelled_rows,
        ungraded=len(labels) - len(every_pair),
        suites=suites,
    )


class _Grade(NamedTuple):
    judged: bool
    """What a label stands beside: the judge's verdict, or the cell's grade where no judge gave one."""
    rest: bool = True
    """Whether all else passed. No label overrules that."""


def _grade_of(cell: CellResult, suite: SuiteInfo) -> _Grade:
    outcome, task = cell.outcome, suite.tasks.get(cell.key.task)
    judges = [check for check in outcome.checks if check.required and task and check.name in task.rubrics]
    if not judges or any(check.reason not in (None, "check_failed") for check in judges):
        return _Grade(outcome.status is Status.PASSED)
    others = all(check.passed for check in outcome.checks if check.required and check not in judges)
    return _Grade(all(check.passed for check in judges), others and outcome.reason in (None, "check_failed"))


def _agreement(pairs: Sequence[_Pair]) -> Agreement:
    false_passes, false_failures = pairs.count((False, True)), pairs.count((True, False))
    passes, agreed = sum(label for label, _ in pairs), len(pairs) - false_passes - false_failures
    return Agreement(
        labelled=len(pairs),
        agreed=agreed,
        agreement=_share(agreed, len(pairs)),
        kappa=kappa(*np.array(pairs, dtype=float).T) if pairs else None,
        false_passes=false_passes,
        false_pass_rate=_share(false_passes, len(pairs) - passes),
        false_failures=false_failures,
        false_failure_rate=_share(false_failures, passes),
    )


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
