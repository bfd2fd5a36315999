"""Runs a suite on drawn outcomes, with the real scheduler and gates, to tell what a verdict will cost and catch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_agentbench.analysis.gates.suite_gates import SuiteGates
from pytest_agentbench.scheduling.auto import first_share
from pytest_agentbench.scheduling.protocol import Pair, Progress
from pytest_agentbench.scheduling.scheduler import decide
from pytest_agentbench.stats.confirming import LEAST_HISTORY
from pytest_agentbench.stats.samples import Floats
from pytest_agentbench.store.records import (
    NANO,
    CellKey,
    ControlHistory,
    Outcome,
    Role,
    RunInfo,
    Status,
    SuiteInfo,
)
from pytest_agentbench.store.results import CellResult, Results

_OUTCOMES = {True: Outcome(Status.PASSED), False: Outcome.of("check_failed")}
SLIP = 0.6
"""What a slip takes off the logit of every task's pass rate."""


def slipped(rates: Floats, logits: float) -> Floats:
    odds = rates * math.exp(-logits)
    return odds / (odds + 1 - rates)


def graded(passed: bool, cost: float = 0, metrics: Mapping[str, float] | None = None) -> CellResult:
    """Returns a cell to draw."""
    outcome = replace(_OUTCOMES[passed], metrics=metrics) if metrics else _OUTCOMES[passed]
    return CellResult(CellKey("", "", "", 0), 0, outcome, stated_cost=round(cost * NANO))


class Simulated(NamedTuple):
    results: Results
    gates: SuiteGates

    @property
    def cost(self) -> float:
        """Of the cells that were not reused."""
        return sum(cell.stated_cost or 0 for cell in self.results.cells if not cell.reused_from) / NANO

    @property
    def outcomes(self) -> set[str]:
        return {self.gates.answer(gate).outcome for gate in self.gates.gates}


def simulate(
    suite: SuiteInfo,
    draw: Callable[[str, str], CellResult],
    *,
    run: RunInfo | None = None,
    planned: Iterable[CellKey] = (),
    reused: Mapping[Pair, Sequence[CellResult]] = {},
    older: Mapping[str, Sequence[bool]] = {},
    baseline: Results | None = None,
) -> Simulated:
    """Draws the `planned` cells, and then those that the suite's schedule asks for, if it has one.

    `draw` takes a task and an arm. `older` has by task the results of the control's earlier versions, the newest first.
    """
    run, cells = run or RunInfo(stop_early=bool(suite.schedule and suite.schedule.stop_early)), []

    def add(key: CellKey, like: CellResult, role: Role = "trial", origin: str | None = None) -> None:
        cells.append(CellResult(key, 0, like.outcome, None, (), like.stated_cost, (), role, origin))

    for pair, results in reused.items():
        for trial, cell in enumerate(results, 1):
            add(CellKey(suite.name, *pair, trial), cell, origin="history")
    for key in planned:
        add(key, draw(key.task, key.arm))
    if suite.schedule:
        history = ControlHistory(
            {task: (sum(each), len(each)) for task, each in older.items() if each},
            {task: "".join("01"[passed] for passed in each) for task, each in older.items() if each},
            exists=max(map(len, (*older.values(), *reused.values())), default=0) >= LEAST_HISTORY,
        )
        schedule = replace(suite.schedule, uneven=True, look_share=first_share(suite.schedule))
        suite = replace(suite, schedule=schedule, history=history)
    while suite.schedule and not suite.schedule.finished:
        suite, wanted, aside = decide(Progress(run, suite, cells), [cell.key for cell in cells])
        cells[:] = [replace(cell, role="screen") if cell.key in aside else cell for cell in cells]
        for key, slot in wanted.items():
            add(key, draw(key.task, key.arm), slot.role)
    progress = Progress(run, suite, cells, baseline)
    return Simulated(progress.results, progress.gates)
