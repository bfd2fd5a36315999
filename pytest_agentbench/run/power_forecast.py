"""What a planned run will be able to tell, before anything is spent."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from random import Random

import numpy as np

from pytest_agentbench.analysis import figures
from pytest_agentbench.analysis.columns import Columns, Table, cells_by_arm, table_of, table_over
from pytest_agentbench.analysis.comparisons import matches_of
from pytest_agentbench.analysis.gates.parsing import parse_gate
from pytest_agentbench.analysis.gates.tree import Arithmetic, Gate, Reference, estimates
from pytest_agentbench.analysis.metrics import METRICS, TYPICAL, metric_named
from pytest_agentbench.analysis.usage import all_figures
from pytest_agentbench.errors import UserError
from pytest_agentbench.run.simulation import graded, simulate
from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.power import detectable_difference, trials_needed
from pytest_agentbench.stats.samples import Scope
from pytest_agentbench.store.records import Outcome, Status, SuiteInfo
from pytest_agentbench.store.results import CellResult, Results
from pytest_agentbench.text import count

_SIMULATED_CELLS, _FEWEST_RUNS, _MOST_RUNS = 60_000, 20, 200
_ASSUMED_RATES = (0.5, 0.7, 0.9)
_ASSUMED_LOG_SPREAD = 0.5
_COIN_VARIANCE = 0.5  # Of the difference of two fair coins: no suite is noisier.
_USUAL_GAP = 0.1


def power_lines(planned: Results, pilot: Results | None, detect: float | None) -> list[str]:
    """`detect` is a difference of pass rates as a fraction, or of scores where the pilot has them."""
    lines = []
    for name, suite in planned.suites.items():
        table = table_of(suite, cells_by_arm(planned, name))
        if not table.arms:
            continue
        confidence = Confidence(sequential=planned.run.stop_early)
        tried = _pilot_table(pilot, name, table)
        said = [
            *_differences(suite, table, tried, detect, confidence),
            *_gates(planned, suite, _pilot_cells(pilot, name) if tried else {}, tried),
        ]
        if pilot is not None and tried is None:
            said.insert(0, "The pilot has no result on these tasks, and is not used.")
        lines += [f"{name}: {line}" if len(planned.suites) > 1 else line for line in said]
    return lines


def _pilot_cells(pilot: Results | None, suite: str) -> dict[str, list[CellResult]]:
    if pilot is None or (suite not in pilot.suites and len(pilot.suites) != 1):
        return {}
    return cells_by_arm(pilot, suite if suite in pilot.suites else next(iter(pilot.suites)))


def _pilot_table(pilot: Results | None, suite: str, table: Table) -> Table | None:
    tried = table_over(table.tasks, _pilot_cells(pilot, suite))
    arms = {name: arm.only(arm.done) for name, arm in tried.arms.items() if arm.done.any()}
    return replace(tried, arms=arms) if arms else None


def _differences(
    suite: SuiteInfo, table: Table, pilot: Table | None, detect: float | None, confidence: Confidence
) -> Iterator[str]:
    matches = matches_of(table, suite.compare)
    tasks = int(table.checked.sum())
    if not matches or not tasks:
        yield "There is nothing to compare: that takes two arms and a task with checks."
        return
    confidence = confidence.shared_by(len(matches))
    pairs = min(int(table.checked[match.ours.tasks].sum()) for match in matches) or 1
    metric = pilot.headline if pilot else "pass_rate"
    measured = _pilot_variance(pilot, metric) if pilot else None
    variance = _COIN_VARIANCE if measured is None else measured
    limits = (pilot or table).scale(metric).of_differences().limits
    reach = limits[1] if limits else variance**0.5 or 1.0
    basis = "at worst (a pilot run gives a closer figure)" if measured is None else "by the pilot's noise"
    smallest = detectable_difference(variance, pairs, confidence, reach)
    what = (
        f"Smallest detectable difference in {metric_named(metric).label} ({count(pairs, 'pair')}, 80% power)"
    )
    if limits and smallest > reach:
        yield f"With {count(pairs, 'pair')}, even the largest difference may go undetected. Add trials."
    else:
        yield f"{what}: {figures.gap(metric, smallest)}, {basis}."
    if detect is None and measured is None:
        return
    wanted = _USUAL_GAP * reach if detect is None else detect
    if not 0 < abs(wanted) <= (reach if limits else np.inf):
        raise UserError(f"cannot detect a difference of {wanted:g}. Give a fraction, like 0.1 for 10 points.")
    needed = trials_needed(wanted, variance, tasks, confidence, reach)
    trials = "more trials than is practical" if needed is None else count(needed, "trial")
    yield f"To detect {figures.gap(metric, wanted)} on {count(tasks, 'task')} takes {trials}."


def _pilot_variance(pilot: Table, metric: str) -> float | None:
    """Of one pair's difference. From one arm alone, it is twice the variance of a cell."""
    wholes = filter(None, (match.whole_pairs(metric) for match in matches_of(pilot)))
    samples = [layout.sample(ours - theirs) for layout, ours, theirs in wholes]
    if not samples:
        arm = next(iter(pilot.arms.values()))
        arm = arm.only(~np.isnan(arm.values(metric)))
        samples = [pilot.layout(arm.tasks).sample(arm.values(metric) * 2**0.5)] if len(arm) else []
    return max((float(sample.noise(Scope.THESE_TASKS).variance) for sample in samples), default=None)


def _gates(
    planned: Results, suite: SuiteInfo, tried: Mapping[str, Sequence[CellResult]], pilot: Table | None
) -> Iterator[str]:
    arms = list(cells_by_arm(planned, suite.name))
    gates = [parse_gate(text, suite) for text in suite.gates]
    control = pilot and (arms[0] if arms[0] in pilot.arms else next(iter(pilot.arms)))

    @cache
    def chances(rate: float | None) -> Mapping[str, float]:
        source = _assumed(rate) if rate else [_with_figures(cell) for cell in tried[control or ""]]
        return _chances(planned, suite, gates, source)

    for gate in gates:
        text, named = gate.text, {each.arm for each in gate.references if each.arm and not each.baseline}
        if absent := sorted(named.difference(arms)):
            yield f"Gate {text}: it will be undecided, since {absent[0]} is not among the arms."
        elif pilot and control and all(_has_figure(pilot.arms[control], each) for each in gate.references):
            yield f"Gate {text}: passes {chances(None)[text]:.0%} of the time with equal arms like the pilot's."
        elif not _needs_no_pilot(gate):
            yield f"Gate {text}: its chance of passing is unknown without a pilot run that has its figures."
        elif any(reference.metric == "pass_rate" for reference in gate.references):
            shares = " / ".join(f"{chances(rate)[text]:.0%}" for rate in _ASSUMED_RATES)
            rates = " / ".join(f"{rate:.0%}" for rate in _ASSUMED_RATES)
            yield f"Gate {text}: passes {shares} of the time with equal arms that pass {rates}."
        else:
            yield f"Gate {text}: passes {chances(0.5)[text]:.0%} of the time with equal arms (cells varying by half)."


def _has_figure(pilot: Columns, reference: Reference) -> bool:
    """A pilot that used no model tells nothing of cost or tokens."""
    metric = reference.metric
    metric = metric if metric in pilot.figures else TYPICAL.get(metric, metric)
    return metric in pilot.figures and (
        not metric_named(metric).amount or bool(np.nansum(pilot.figures[metric]))
    )


def _needs_no_pilot(gate: Gate) -> bool:
    """Pass rates can be assumed, and a ratio of two amounts does not depend on their size."""
    for part in (*estimates(gate.left), *estimates(gate.right)):
        match part:
            case Reference("pass_rate") | Arithmetic(_, Reference("pass_rate")) | Arithmetic("/"):
                continue
        return False
    return True


def _assumed(rate: float, cells: int = 2000) -> list[CellResult]:
    """Returns cells that stand in for a pilot's. They belong to no task."""
    names = [name for name, metric in METRICS.items() if metric.amount]
    amounts = np.random.default_rng(0).lognormal(0, _ASSUMED_LOG_SPREAD, cells).tolist()
    return [graded(n < rate * cells, metrics=dict.fromkeys(names, each)) for n, each in enumerate(amounts)]


def _with_figures(cell: CellResult) -> CellResult:
    """Returns the cell with its figures worked out once, since it is drawn many times."""
    return CellResult(cell.key, 0, replace(cell.outcome, metrics=all_figures(cell)))


def _chances(
    planned: Results, suite: SuiteInfo, gates: Sequence[Gate], source: Sequence[CellResult]
) -> dict[str, float]:
    """Returns for each gate the share of simulated runs that pass it, when every arm draws its cells from `source`."""
    random, by_task = Random(0), defaultdict(list)
    source = [cell for cell in source if cell.outcome.status.final]
    for cell in source:
        by_task[cell.key.task].append(cell)

    def draw(task: str, _: str) -> CellResult:
        # A task's own few cells understate its noise, so any cell counts as one more of them.
        own = by_task[task]
        cell = random.choice(own if random.randrange(len(own) + 1) else source)
        if task in suite.tasks and not suite.tasks[task].checked:
            return replace(cell, outcome=Outcome(Status.MEASURED, metrics=cell.outcome.metrics))
        return cell

    keys = [cell.key for cell in planned.cells if cell.key.suite == suite.name]
    earlier = {each.arm for gate in gates for each in gate.references if each.baseline}
    others = earlier - {None, *(key.arm for key in keys)}
    before = [
        *keys,
        *(key._replace(arm=str(arm)) for arm in others for key in keys if key.arm == keys[0].arm),
    ]
    runs, passes = min(max(_SIMULATED_CELLS // len(keys), _FEWEST_RUNS), _MOST_RUNS), Counter[str]()
    for _ in range(runs):
        baseline = simulate(suite, draw, planned=before).results if earlier else None
        answers = simulate(suite, draw, run=planned.run, planned=keys, baseline=baseline).gates
        evaluator = answers.evaluator()
        passes.update(gate.text for gate in gates if evaluator.passes(gate))
    return {gate.text: passes[gate.text] / runs for gate in gates}
