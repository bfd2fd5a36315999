"""What a planned run will be able to tell, before anything is spent."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pytest_agentbench.errors import UserError
from pytest_agentbench.report import figures
from pytest_agentbench.report.baseline import Baseline
from pytest_agentbench.report.columns import Columns, Table, cells_by_arm, table_of, table_over
from pytest_agentbench.report.comparisons import matches_of
from pytest_agentbench.report.gates.evaluator import GateEvaluator
from pytest_agentbench.report.gates.parsing import parse_gate
from pytest_agentbench.report.gates.tree import Arithmetic, Gate, Reference, estimates
from pytest_agentbench.report.metrics import METRICS, TYPICAL, metric_named
from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.power import detectable_difference, trials_needed
from pytest_agentbench.stats.samples import Scope
from pytest_agentbench.store.records import RunInfo, SuiteInfo
from pytest_agentbench.store.results import Results
from pytest_agentbench.text import count

_SIMULATED_RUNS = 200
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
            *_gates(suite, table, tried, confidence),
        ]
        if pilot is not None and tried is None:
            said.insert(0, "The pilot has no result on these tasks, and is not used.")
        lines += [f"{name}: {line}" if len(planned.suites) > 1 else line for line in said]
    return lines


def _pilot_table(pilot: Results | None, suite: str, table: Table) -> Table | None:
    if pilot is None or (suite not in pilot.suites and len(pilot.suites) != 1):
        return None
    tried = table_over(
        table.tasks, cells_by_arm(pilot, suite if suite in pilot.suites else next(iter(pilot.suites)))
    )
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


def _gates(suite: SuiteInfo, table: Table, pilot: Table | None, confidence: Confidence) -> Iterator[str]:
    for text in suite.gates:
        gate = parse_gate(text, suite)
        if absent := sorted(
            {each.arm for each in gate.references if each.arm and not each.baseline} - {*table.arms}
        ):
            yield f"Gate {text}: it will be undecided, since {absent[0]} is not among the arms."
            continue
        if pilot is not None:
            control = pilot.arms.get(next(iter(table.arms)), next(iter(pilot.arms.values())))
            if all(_has_figure(control, _drawn(reference, control)) for reference in gate.references):
                chance = _chance(gate, table, control, confidence)
                yield f"Gate {text}: passes {chance:.0%} of the time with equal arms like the pilot's."
                continue
        if not _needs_no_pilot(gate):
            yield f"Gate {text}: its chance of passing is unknown without a pilot run that has its figures."
        elif any(reference.metric == "pass_rate" for reference in gate.references):
            chances = [f"{_chance(gate, table, _assumed(rate), confidence):.0%}" for rate in _ASSUMED_RATES]
            rates = " / ".join(f"{rate:.0%}" for rate in _ASSUMED_RATES)
            yield f"Gate {text}: passes {' / '.join(chances)} of the time with equal arms that pass {rates}."
        else:
            chance = _chance(gate, table, _assumed(0.5), confidence)
            yield f"Gate {text}: passes {chance:.0%} of the time with equal arms (cells varying by half)."


def _drawn(reference: Reference, source: Columns) -> str:
    """The figure of a cell that the reference is worked out from."""
    metric = reference.metric
    return metric if metric in source.figures else TYPICAL.get(metric, metric)


def _has_figure(pilot: Columns, metric: str) -> bool:
    """A pilot that used no model tells nothing of cost or tokens."""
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


def _assumed(rate: float, cells: int = 2000) -> Columns:
    """Stands in for a pilot. Its cells belong to no task."""
    amounts = np.random.default_rng(0).lognormal(0, _ASSUMED_LOG_SPREAD, cells)
    known = {name: amounts for name, metric in METRICS.items() if metric.amount}
    known["pass_rate"] = (np.arange(cells) < rate * cells).astype(float)
    return Columns(np.full(cells, -1), np.arange(cells), np.ones(cells, dtype=bool), known)


def _chance(gate: Gate, table: Table, source: Columns, confidence: Confidence) -> float:
    """The share of simulated runs that pass the gate, when every arm draws its cells from `source`."""
    random = np.random.default_rng(0)
    wanted = {name: source.figures[name] for name in (_drawn(each, source) for each in gate.references)}
    source = replace(source, figures=wanted).only(np.argsort(source.tasks, kind="stable"))
    first = np.searchsorted(source.tasks, np.arange(len(table.tasks) + 1))

    def draw(arm: Columns) -> Columns:
        # A task's own few cells understate its noise, so any cell counts as one more of them.
        own = np.diff(first)[arm.tasks]
        pick = random.integers(own + 1)
        drawn = source.only(
            np.where(pick < own, first[arm.tasks] + pick, random.integers(len(source), size=len(arm)))
        )
        if "pass_rate" in drawn.figures:
            drawn.figures["pass_rate"][~table.checked[arm.tasks]] = np.nan
        return replace(drawn, tasks=arm.tasks, trials=arm.trials)

    def run(names: list[str]) -> Table:
        control = next(iter(table.arms.values()))
        return replace(table, arms={name: draw(table.arms.get(name, control)) for name in names})

    earlier = [each.arm for each in gate.references if each.baseline]
    before = list(dict.fromkeys([*table.arms, *filter(None, earlier)]))
    passes = 0
    for _ in range(_SIMULATED_RUNS):
        baseline = (
            Baseline(RunInfo(), run(before), np.arange(len(table.tasks)), (), (), (), Confidence())
            if earlier
            else None
        )
        passes += GateEvaluator(run(list(table.arms)), baseline, confidence).passes(gate)
    return passes / _SIMULATED_RUNS
