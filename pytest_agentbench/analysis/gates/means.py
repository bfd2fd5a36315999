"""The intervals of a gate's means: of one arm's, and of the difference or ratio of two arms'."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pytest_agentbench.analysis.columns import shared_tasks
from pytest_agentbench.analysis.comparisons import Match
from pytest_agentbench.analysis.gates.cells import CellValues, GateCells
from pytest_agentbench.analysis.gates.tree import Reference
from pytest_agentbench.analysis.gates.values import Ends, GateValue, Unanswerable, exact_ends, no_spread
from pytest_agentbench.analysis.metrics import metric_named
from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.intervals import (
    Interval,
    Scale,
    amount_interval,
    interval_of,
    is_pooled,
    mean_interval,
    ratio_interval,
)
from pytest_agentbench.stats.samples import Flags, Floats, Sample, Scope, extreme_noises
from pytest_agentbench.stats.unpaired import Side, extreme_gap_noises, gap_noise, unpaired_ratio_interval

_HERE = Scope.THESE_TASKS


def paired_value(cells: GateCells, sign: str, left: Reference, right: Reference) -> float | None:
    """Returns the difference or ratio as a verdict has it, from the cells that both arms have."""
    match = Match.between("", "", cells.table, cells.columns(left), cells.columns(right), uneven=cells.uneven)
    if (sides := match.sides(left.metric)) is None:
        return None
    ours, theirs = (float(layout.mean(values)) for layout, values in sides)
    return ours - theirs if sign == "-" else ours / theirs if theirs else None


def ends_of_mean(cells: GateCells, reference: Reference, confidence: Confidence) -> Ends:
    values, paired = cells.values(reference), cells.table_of(reference).uneven
    if metric_named(reference.metric).amount and values.least.any():
        layout = cells.table.layout(values.tasks, paired=paired)
        return exact_ends(amount_interval(layout, values.least, _HERE, confidence))
    return _ends(cells, values, cells.table.scale(reference.metric), confidence, paired=paired)


def ends_by_pairs(
    cells: GateCells, sign: str, left: Reference, right: Reference, confidence: Confidence
) -> Ends:
    ours, theirs = cells.columns(left).paired_with(cells.columns(right))
    if not len(ours):
        raise Unanswerable("its two sides share no task and trial")
    first, second = cells.values_in(ours, left), cells.values_in(theirs, right)
    whole = ~np.isnan(first.least + second.least)
    if np.isnan(first.seen - second.seen).all():
        raise Unanswerable("no pair of cells has the figure on both sides")
    first, second = first.only(whole), second.only(whole)
    if sign == "-":
        gaps = CellValues(
            first.tasks, first.seen - second.seen, first.least - second.most, first.most - second.least
        )
        return _ends(cells, gaps, cells.table.scale(left.metric).of_differences(), confidence, paired=True)
    if not second.seen.any():
        raise Unanswerable("it divides by 0")
    if not first.seen.any():
        return no_spread(0)
    layout = cells.table.layout(first.tasks, paired=True)
    return exact_ends(ratio_interval(layout, first.seen, second.seen, _HERE, confidence))


def ends_by_tasks(
    cells: GateCells, sign: str, left: Reference, right: Reference, confidence: Confidence
) -> Ends:
    """Returns the same as `ends_by_pairs`, for arms whose cells make no pairs."""
    first, second = cells.values(left), cells.values(right)

    def side(tasks: CellValues, values: Floats, kept: Flags) -> Side:
        return cells.table.layout(tasks.tasks[kept], paired=True), values[kept]

    def sides(ours: Floats, theirs: Floats) -> tuple[Side, Side]:
        mine, other = shared_tasks(first.tasks, second.tasks, ours, theirs)
        if not mine.any():
            raise Unanswerable("no task has the figure on both sides")
        return side(first, ours, mine), side(second, theirs, other)

    def samples(ours: Floats, theirs: Floats) -> tuple[Sample, Sample]:
        above, below = sides(ours, theirs)
        return above[0].sample(above[1]), below[0].sample(below[1])

    if sign == "/":
        above, below = sides(first.seen, second.seen)
        if not below[1].any():
            raise Unanswerable("it divides by 0")
        return (
            exact_ends(unpaired_ratio_interval(above, below, _HERE, confidence))
            if above[1].any()
            else no_spread(0)
        )
    noises = [gap_noise(*samples(first.seen, second.seen), _HERE)]
    unknown = np.concatenate([each.tasks[np.isnan(each.seen)] for each in (first, second)])
    if len(unknown) and (limits := cells.worst_case(left.metric)):
        lowest, highest = samples(first.least, second.most), samples(first.most, second.least)
        noises += extreme_gap_noises(
            lowest, highest, np.isin(lowest[0].layout.tasks, unknown), limits[1] - limits[0]
        )
    scale = cells.table.scale(left.metric).of_differences()
    return _joined([interval_of(noise, scale, _HERE, confidence) for noise in noises])


def _ends(
    cells: GateCells, values: CellValues, scale: Scale, confidence: Confidence, *, paired: bool
) -> Ends:
    known = ~np.isnan(values.seen)
    sample = cells.table.layout(values.tasks[known], paired=paired).sample(values.seen[known])
    now = mean_interval(sample, scale, _HERE, confidence)
    if known.all():
        return exact_ends(now)
    layout = cells.table.layout(values.tasks, paired=paired)
    noises = extreme_noises(layout, values.least, values.most, pooled=is_pooled(layout, scale, confidence))
    return _joined([now, *(interval_of(noise, scale, _HERE, confidence) for noise in noises)])


def _joined(intervals: Sequence[Interval]) -> Ends:
    """The first is the one that the cells give, and the rest are what the missing ones could make of it."""
    lows, highs = [float(each.low) for each in intervals], [float(each.high) for each in intervals]
    return GateValue(lows[0], min(lows), max(lows)), GateValue(highs[0], min(highs), max(highs))
