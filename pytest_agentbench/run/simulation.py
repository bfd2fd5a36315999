"""Runs the scheduler on drawn outcomes, to tell what a pull request's verdict will cost and catch."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_agentbench.report.baseline import confidence_of
from pytest_agentbench.report.columns import Table, cells_by_arm, table_of
from pytest_agentbench.report.confirmation import Confirmation, confirmations
from pytest_agentbench.report.gates.evaluator import GateEvaluator
from pytest_agentbench.report.gates.parsing import parse_gate
from pytest_agentbench.run.cell_plan import unbought_pairs
from pytest_agentbench.run.scheduler import Scheduler
from pytest_agentbench.run.steps import Pair, lay_out
from pytest_agentbench.stats.samples import Floats
from pytest_agentbench.store.records import NANO, CellKey, Outcome, RunInfo, Slot, Status, SuiteInfo
from pytest_agentbench.store.results import CellResult, Results

_OUTCOMES = {True: Outcome(Status.PASSED), False: Outcome.of("check_failed")}
SLIP = 0.6
"""What a slip takes off the logit of every task's pass rate."""


def slipped(rates: Floats, logits: float) -> Floats:
    odds = rates * math.exp(-logits)
    return odds / (odds + 1 - rates)


class Simulated(NamedTuple):
    results: Results
    table: Table
    cost: float
    """Of the cells that were not reused."""
    confirmed: Mapping[str, Confirmation]
    failed_gates: tuple[str, ...]


def simulate(
    suite: SuiteInfo,
    history: Mapping[Pair, Sequence[bool]],
    draw: Callable[[str, str], bool],
    costs: Mapping[str, float],
    recheck: float,
    seed: int = 0,
) -> Simulated:
    """`draw` tells whether a fresh cell of a task and an arm passes, and `costs` has a cell's cost by task."""
    assert suite.schedule is not None
    plan, run = suite.schedule, RunInfo(stop_early=suite.schedule.stop_early)
    unbought = unbought_pairs(suite, history)
    suite = replace(
        suite, schedule=replace(plan, uneven=plan.auto or plan.stop_early or bool(history or unbought))
    )
    pairs = [(task, arm.name) for task in suite.tasks for arm in suite.arms]
    counts = {pair: len(passes) for pair, passes in history.items()}
    slots = lay_out(suite, pairs, counts, {suite.arms[0].name: recheck}, unbought, seed)
    wanted: Sequence[CellKey] = [key for key, slot in slots.items() if slot.needed]
    reused = {
        CellKey(suite.name, *pair, trial): passed
        for pair, each in history.items()
        for trial, passed in enumerate(each, 1)
    }
    scheduler = Scheduler(run, suite, slots | dict.fromkeys(reused, Slot(reused_from="history")))

    def observe(key: CellKey, passed: bool) -> None:
        slot, cost = scheduler.slots[key], round(costs[key.task] * NANO)
        scheduler.observe(
            CellResult(key, 0, _OUTCOMES[passed], None, (), cost, (), slot.role, slot.reused_from)
        )

    for key, passed in reused.items():
        observe(key, passed)
    spent = 0.0
    while True:
        for key in wanted:
            observe(key, draw(key.task, key.arm))
            spent += costs[key.task]
        if (block := scheduler.next_block()) is None:
            break
        wanted = block.wanted
    suite, results = scheduler.suite, scheduler.results
    table, confirmed = table_of(suite, cells_by_arm(results, suite.name)), confirmations(suite, results.cells)
    evaluator = GateEvaluator(table, None, confidence_of(run, suite), confirmed)
    failed = tuple(gate for gate in suite.gates if "failed" in evaluator.outcomes(parse_gate(gate, suite)))
    return Simulated(results, table, spent, confirmed, failed)
